#include "unrecorded.hpp"

#include "autodiff/context.hpp"

namespace pairgrad {
namespace {

bool covers(const Unrecorded& a, const Unrecorded& b) {
  return a.recording >= b.recording &&
         std::includes(a.parameters.begin(), a.parameters.end(), b.parameters.begin(), b.parameters.end());
}

}  // namespace

std::shared_ptr<const Unrecorded> Unrecorded::joined(std::shared_ptr<const Unrecorded> a,
                                                     const std::shared_ptr<const Unrecorded>& b) {
  if (!b || a == b || (a && covers(*a, *b))) return a;
  if (!a || covers(*b, *a)) return b;
  // A model joins the same sets in every pass.
  struct Join {
    std::shared_ptr<const Unrecorded> a, b, both;
  };
  thread_local std::array<Join, 61> recent;
  Join& join = recent[(std::hash<const void*>{}(a.get()) + 3 * std::hash<const void*>{}(b.get())) % recent.size()];
  if (join.a == a && join.b == b) return join.both;
  Unrecorded both{{}, std::max(a->recording, b->recording)};
  both.parameters.reserve(a->parameters.size() + b->parameters.size());
  std::set_union(a->parameters.begin(), a->parameters.end(), b->parameters.begin(), b->parameters.end(),
                 std::back_inserter(both.parameters));
  join = {a, b, std::make_shared<Unrecorded>(std::move(both))};
  return join.both;
}

void note_untracked(Tensor& result, std::span<const Tensor> inputs, bool is_tape_open) {
  if (!is_tape_open && context().no_grad) return Observer::tell(&Observer::stopping, result);
  std::shared_ptr<const Unrecorded>& all = result.value().unrecorded;
  for (const Tensor& x : inputs) {
    const Moment owner = x.trace().owner;
    if (owner == Trace::unrecorded || owner == Trace::parameter) {
      all = Unrecorded::joined(std::move(all), x.value().unrecorded);
    } else if (owner > 0 && !is_tape_open) {
      all = Unrecorded::joined(std::move(all), std::make_shared<Unrecorded>(Unrecorded{{}, owner}));
    }
  }
  if (all) result = std::move(result).traced({Trace::unrecorded});
}

}  // namespace pairgrad
