#pragma once

#include "array.hpp"

// What optimizers do with every parameter, each in one pass over it.
namespace pairgrad::kernels {

/// Summed in float64, where the squares of finite float32 values cannot overflow.
double sum_of_squares(const Array& x);
bool all_finite(const Array& x);

struct MomentStep {
  double beta1, beta2, decay, rate, correction, epsilon;
};

/// Replaces the running means of the gradient and of its square, and moves `value` against the first over the root of
/// the second.
void step_by_moments(const MomentStep& step, const Array& gradient, Array& value, Array& mean, Array& square);

}  // namespace pairgrad::kernels
