#include "recording.hpp"

namespace pairgrad {

const std::shared_ptr<Recording>& Recording::current() {
  if (const std::shared_ptr<Recording>& open = context().recording; open && !open->closed_) return open;
  thread_local const auto off = std::make_shared<Recording>(Kind::off);
  return off;
}

void Recording::close() {
  const std::lock_guard lock(*guard);
  closed_ = true;
}

void Recording::clear() {
  close();
  nodes_ = std::vector<Node>();
  sums_ = std::vector<GradientSum>();
  imports_.clear();
}

bool Recording::tracks(Trace trace) const {
  return kind_ != Kind::off &&
         (trace.owner == Trace::parameter || std::count(lineage_.begin(), lineage_.end(), trace.owner) > 0);
}

Index Recording::slot_of(Trace trace, const Shape& shape, DType dtype) {
  if (trace.owner == name_) return trace.slot;
  if (!tracks(trace)) {
    require(trace.owner < name_ || trace.owner % 2 == 0,
            "a tensor of shape {} left recompute without being returned, so its gradient would be lost; return it, or "
            "pass it through stop_gradient",
            shape);
    require(
        trace.owner < lineage_[0],
        "a tensor of shape {} was computed under another Tape while this one was open, so its gradient would be lost; "
        "compute it under this one, or pass it through stop_gradient",
        shape);
    return untracked;
  }
  const auto [entry, is_new] = imports_.try_emplace(trace, std::ssize(sums_));
  if (is_new) sums_.push_back({shape, dtype});
  return entry->second;
}

void Recording::check_history(const Tensor& x) const {
  const Moment owner = x.trace().owner;
  require(owner != Trace::gradient,
          "second derivatives are not supported: to use a gradient as a constant, pass it through stop_gradient");
  if (const Moment replaced = x.value().replaced_at; owner == Trace::parameter && replaced != 0) {
    require(2 * replaced > lineage_[0],
            "a Tensor of shape {} holds the value that a parameter had before it changed; keep the Parameter itself, "
            "or, for a constant, pass the tensor through stop_gradient",
            x.shape());
  }
  if (owner == Trace::unrecorded) {
    require(std::count(lineage_.begin(), lineage_.end(), x.value().unrecorded->recording) == 0,
            "a tensor of shape {} was computed from this tape's tensors on another thread, so its gradient would be "
            "lost; compute it on the tape's thread, or pass it through stop_gradient",
            x.shape());
  }
}

std::vector<Index> Recording::slots_of(std::span<const Tensor> tensors) {
  std::vector<Index> slots;
  for (std::size_t i = 0; i < tensors.size() && kind_ != Kind::off; ++i) {
    const Tensor& x = tensors[i];
    if (x.trace() == Trace{}) continue;
    if (x.trace().owner < 0) check_history(x);
    const Index slot = slot_of(x.trace(), x.shape(), x.dtype());
    if (slot == untracked) continue;
    slots.resize(tensors.size(), untracked);
    slots[i] = slot;
  }
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (tensors[i].trace().owner == Trace::unrecorded)
      missed = Unrecorded::joined(missed, tensors[i].value().unrecorded);
  }
  return slots;
}

Tensor Recording::leaf(const Tensor& x) {
  sums_.push_back({x.shape(), x.dtype()});
  return x.traced({name_, std::ssize(sums_) - 1});
}

void Recording::add(std::string_view name, std::vector<Index> inputs, std::span<Tensor> outputs, GradientRule rule) {
  if (inputs.empty()) return;
  std::vector<Index> slots(outputs.size(), untracked);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined() || !is_float(outputs[i].dtype())) continue;
    outputs[i] = leaf(outputs[i]);
    slots[i] = outputs[i].trace().slot;
  }
  add({std::string(name), std::move(inputs), std::move(slots), std::move(rule)});
}

void Recording::add(Node node) {
  const std::lock_guard lock(*guard);
  if (keeps_rules()) nodes_.push_back(std::move(node));
}

void Recording::unwind() {
  close();
  const Override paused(context().recording, nullptr);
  for (std::vector<Tensor> grads; !nodes_.empty(); nodes_.pop_back(), grads.clear()) {
    const Node& node = nodes_.back();
    if (!node.rule) continue;
    for (const Index slot : node.outputs) grads.push_back(slot == untracked ? Tensor{} : take_gradient(slot));
    if (std::none_of(grads.begin(), grads.end(), std::mem_fn(&Tensor::defined))) continue;
    InputGradients inputs(node.name, sums_, node.inputs);
    node.rule(grads, inputs);
  }
}

}  // namespace pairgrad
