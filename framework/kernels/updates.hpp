#pragma once

#include "routines.hpp"

// What optimizers do with every parameter, each in one pass over it.
namespace pairgrad::kernels {

/// Summed in float64, where the squares of finite float32 values cannot overflow.
double sum_of_squares(const Array& x);

/// Replaces `state`, which is the value and its one or two moments, writing over those that are writable. Returns the
/// largest magnitude in the new state, or infinity if it holds a NaN.
double descend(const Descent& step, const Array& gradient, const std::array<Array*, 3>& state);

/// Whether the step is sure to give finite numbers, if none in the gradient or the state exceeds `largest` in size.
bool stays_finite(const Descent& step, bool is_adam, double largest);

/// Moves `x` by `share` of the way to `target`, in place if it is writable. What is not finite goes all the way.
void move_towards(const Array& target, double share, Array& x);

}  // namespace pairgrad::kernels
