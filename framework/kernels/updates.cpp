#include "updates.hpp"

#include <atomic>
#include <numeric>
#include <vector>

#include "../runtime/threads.hpp"

namespace pairgrad::kernels {

// In pieces of a fixed size, with several running sums each.
double sum_of_squares(const Array& x) {
  constexpr Index piece = 16384;
  constexpr Index width = 16;
  const Array dense = contiguous(x);
  std::vector<double> totals(divide_up(x.size(), piece));
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(x.size(), piece, [&, values = dense.data<T>()](Index i, Index end) {
      const auto square = [](double value) { return value * value; };
      double& total = totals[i / piece];
      std::array<double, width> sums{};
      for (; i + width <= end; i += width) {
        for (Index k = 0; k < width; ++k) sums[k] += square(values[i + k]);
      }
      for (; i < end; ++i) sums[0] += square(values[i]);
      total = std::accumulate(sums.begin(), sums.end(), 0.0);
    });
  });
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

bool descend(const Descent& step, const Array& gradient, std::span<Array> state) {
  const Array dense = contiguous(gradient);
  std::array<Array, 3> old, next;
  for (std::size_t i = 0; i < state.size(); ++i) {
    old[i] = contiguous(state[i]);
    next[i] = state[i] = empty(gradient.shape, gradient.dtype);
  }
  std::atomic<bool> is_finite = true;
  with_float_type(gradient.dtype, [&]<class T>() {
    parallel_pieces(gradient.size(), rows_per_task(gradient.size(), 1), [&](Index first, Index end) {
      const auto at = [first](const Array& x) { return x.defined() ? x.data<T>() + first : nullptr; };
      const auto all = [&](const std::array<Array, 3>& x) { return std::array{at(x[0]), at(x[1]), at(x[2])}; };
      if (!routines<T>().descend(step, end - first, at(dense), all(old), all(next))) is_finite = false;
    });
  });
  return is_finite;
}

}  // namespace pairgrad::kernels
