#include "updates.hpp"

#include <cmath>
#include <numeric>
#include <vector>

#include "../runtime/threads.hpp"

namespace pairgrad::kernels {
namespace {

// In pieces of a fixed size, with several running sums each.
template <class Term>
double total_of(const Array& x, const Term& term) {
  constexpr Index piece = 16384;
  constexpr Index width = 8;
  const Array dense = contiguous(x);
  std::vector<double> totals(divide_up(x.size(), piece));
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(x.size(), piece, [&, values = dense.data<T>()](Index i, Index end) {
      double& total = totals[i / piece];
      std::array<decltype(term(T())), width> sums{};
      for (; i + width <= end; i += width) {
        for (Index k = 0; k < width; ++k) sums[k] += term(values[i + k]);
      }
      for (; i < end; ++i) sums[0] += term(values[i]);
      total = std::accumulate(sums.begin(), sums.end(), 0.0);
    });
  });
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

template <class T>
void step_run(const MomentStep& step, Index count, const T* gradient, const T* value, const T* mean, const T* square,
              T* __restrict new_value, T* __restrict new_mean, T* __restrict new_square) {
  const auto [beta1, beta2, decay, rate, correction, epsilon] = step;
  for (Index i = 0; i < count; ++i) {
    new_mean[i] = T(beta1) * mean[i] + T(1 - beta1) * gradient[i];
    new_square[i] = T(beta2) * square[i] + T(1 - beta2) * gradient[i] * gradient[i];
    new_value[i] =
        T(decay) * value[i] - T(rate) * new_mean[i] / (std::sqrt(new_square[i]) / T(correction) + T(epsilon));
  }
}

}  // namespace

double sum_of_squares(const Array& x) {
  return total_of(x, [](double value) { return value * value; });
}

bool all_finite(const Array& x) {
  return total_of(x, [](auto value) { return value * 0; }) == 0;
}

void step_by_moments(const MomentStep& step, const Array& gradient, Array& value, Array& mean, Array& square) {
  const std::array old{contiguous(gradient), contiguous(value), contiguous(mean), contiguous(square)};
  for (Array* x : {&value, &mean, &square}) *x = empty(gradient.shape, gradient.dtype);
  with_float_type(gradient.dtype, [&]<class T>() {
    parallel_pieces(gradient.size(), rows_per_task(gradient.size(), 1), [&](Index first, Index end) {
      const auto at = [first](const Array& x) { return x.data<T>() + first; };
      step_run<T>(step, end - first, at(old[0]), at(old[1]), at(old[2]), at(old[3]), at(value), at(mean), at(square));
    });
  });
}

}  // namespace pairgrad::kernels
