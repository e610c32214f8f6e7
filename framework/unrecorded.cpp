#include "pairgrad/framework/unrecorded.hpp"

#include "pairgrad/framework/recording.hpp"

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
  Unrecorded both{{}, std::max(a->recording, b->recording)};
  std::set_union(a->parameters.begin(), a->parameters.end(), b->parameters.begin(), b->parameters.end(),
                 std::back_inserter(both.parameters));
  return std::make_shared<Unrecorded>(std::move(both));
}

void note_unrecorded(Tensor& result, std::span<const Tensor> inputs) {
  if (context().no_grad && !Recording::current()->records()) return;
  std::shared_ptr<const Unrecorded> all;
  for (const Tensor& x : inputs) {
    const Moment owner = x.trace().owner;
    if (owner == Trace::unrecorded || owner == Trace::parameter) {
      all = Unrecorded::joined(std::move(all), x.value().unrecorded);
    } else if (owner > 0 && !Recording::current()->records()) {
      all = Unrecorded::joined(std::move(all), std::make_shared<Unrecorded>(Unrecorded{{}, owner}));
    }
  }
  if (!all) return;
  result.value().unrecorded = std::move(all);
  result = result.traced({Trace::unrecorded});
}

}  // namespace pairgrad
