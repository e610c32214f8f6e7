#pragma once

#include "routines.hpp"

// What optimizers do with every parameter, each in one pass over it.
namespace pairgrad::kernels {

/// Summed in float64, where the squares of finite float32 values cannot overflow.
double sum_of_squares(const Array& x);

/// Replaces `state`, which is the value and its one or two moments, with new arrays. Returns whether they are finite.
bool descend(const Descent& step, const Array& gradient, std::span<Array> state);

}  // namespace pairgrad::kernels
