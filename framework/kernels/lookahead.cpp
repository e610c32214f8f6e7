#include "lookahead.hpp"

namespace pairgrad::kernels {

Lookahead& lookahead() {
  thread_local Lookahead own;
  return own;
}

void Lookahead::add(const Range& range) {
  constexpr Index most_bytes = Index{1} << 20;
  if (is_empty()) clear();
  if (end == std::ssize(ranges) || range.bytes < 256 || range.bytes * range.rows > most_bytes) return;
  if (is_empty()) next = range.start;
  ranges[end++] = range;
}

void Lookahead::add(const Array& x) {
  if (!x.defined()) return;
  const Axes order = memory_order(x);
  Index run = 1;
  Index rows = 1;
  Index stride = 0;
  for (int i = x.rank() - 1; i >= 0; --i) {
    const Index count = x.shape[static_cast<int>(order[i])];
    const Index step = x.strides[static_cast<int>(order[i])];
    if (count == 1 || step == 0) continue;
    if (rows == 1 && step == run) {
      run *= count;
    } else if (rows == 1 || step == rows * stride) {
      stride = rows == 1 ? step : stride;
      rows *= count;
    } else {
      return;
    }
  }
  add({reinterpret_cast<std::uintptr_t>(x.memory.get()), run * size_of(x.dtype), rows, stride * size_of(x.dtype)});
}

}  // namespace pairgrad::kernels
