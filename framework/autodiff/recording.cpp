#include "recording.hpp"

#include "context.hpp"

namespace pairgrad {

namespace {

std::shared_ptr<std::recursive_mutex> guard_of_thread() {
  thread_local const auto guard = std::make_shared<std::recursive_mutex>();
  return guard;
}

}  // namespace

Recording::Recording(Scope outer, bool keeps_rules)
    : guard(guard_of_thread()), scope_(std::move(outer)), keeps_rules_(keeps_rules) {
  scope_.recordings.push_back(new_identity());
}

const std::shared_ptr<Recording>& Recording::current() {
  if (const std::shared_ptr<Recording>& open = context().recording; open && open->is_open_) return open;
  thread_local const auto none = [] {
    auto closed = std::make_shared<Recording>(Scope{});
    closed->close();
    return closed;
  }();
  return none;
}

void Recording::close() {
  const std::lock_guard lock(*guard);
  is_open_ = false;
}

void Recording::clear() {
  close();
  nodes_ = std::vector<Node>();
  sums_ = std::vector<GradientSum>();
  imports_.clear();
}

bool Recording::tracks(const Tensor& x) const {
  if (!is_open_ || x.is_constant()) return false;
  const Origin& origin = x.origin();
  if (origin.source == Source::parameter) {
    // A value that its parameter had lost before the tape opened says nothing of the parameter's gradient now.
    const Moment replaced = x.value().replaced_at;
    return scope_.parameters && (replaced == 0 || replaced > scope_.opened);
  }
  return origin.source == Source::recorded &&
         std::find(scope_.recordings.begin(), scope_.recordings.end(), origin.place.owner) != scope_.recordings.end();
}

Index Recording::slot_of(Place place, const Shape& shape, DType dtype) {
  if (place.owner == identity()) return place.slot;
  const auto [entry, is_new] = imports_.try_emplace(place);
  if (is_new) entry->second = new_slot(shape, dtype);
  return entry->second;
}

Index Recording::new_slot(const Shape& shape, DType dtype) {
  sums_.push_back({shape, dtype});
  return std::ssize(sums_) - 1;
}

void Recording::note_use(const Tensor& x) const {
  // Only a tape can watch, and a tape tracks parameters.
  if (is_open_ && scope_.parameters && x.defined())
    x.value().used_under.store(scope_.recordings[0], std::memory_order_relaxed);
}

Link Recording::link(std::span<const Tensor> inputs) {
  Link link;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& x = inputs[i];
    note_use(x);
    if (x.is_constant()) continue;
    link.depends_on |= x.origin().depends_on;
    if (const Index slot = slot_of(x); slot != untracked) {
      link.slots.resize(inputs.size(), untracked);
      link.slots[i] = slot;
      link.missed |= x.origin().missed;
    } else if (is_open_) {
      // The backward pass will stop at this input, so every leaf behind it loses a term.
      link.missed |= x.origin().depends_on;
    }
  }
  return link;
}

Index Recording::adopt(const Tensor& result, const Link& link) {
  Origin& origin = result.value().origin;
  if (link.slots.empty()) {
    if (!link.depends_on.identities.empty()) origin = {.source = Source::unrecorded, .depends_on = link.depends_on};
    return untracked;
  }
  const Place place{identity(), new_slot(result.shape(), result.dtype())};
  origin = {.source = Source::recorded, .place = place, .depends_on = link.depends_on, .missed = link.missed};
  return place.slot;
}

void Recording::add(Node node) {
  const std::lock_guard lock(*guard);
  if (keeps_rules()) nodes_.push_back(std::move(node));
}

void Recording::unwind() {
  close();
  const Override paused(context().recording, nullptr);  // The rules' own operations are not recorded.
  for (std::vector<Tensor> grads; !nodes_.empty(); nodes_.pop_back(), grads.clear()) {
    const Node& node = nodes_.back();
    if (!node.rule) continue;
    for (const Index slot : node.outputs) grads.push_back(slot == untracked ? Tensor{} : take_gradient(slot));
    if (std::none_of(grads.begin(), grads.end(), std::mem_fn(&Tensor::defined))) continue;  // The loss did not use it.
    InputGradients inputs(node.name, sums_, node.inputs);
    node.rule(grads, inputs);
  }
}

}  // namespace pairgrad
