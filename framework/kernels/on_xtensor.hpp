#pragma once

#include "array.hpp"

// Kernels that are not hot, and are a few lines of xtensor each.
namespace pairgrad::kernels {

/// Element-wise, on float arrays of one shape and type.
Array sin(const Array& x);
Array cos(const Array& x);
Array floor(const Array& x);
Array atan2(const Array& y, const Array& x);

/// The running sums along an axis of a float or int64 array.
Array cumsum(const Array& x, int axis);

/// The type, the shape and the values, as a tensor prints.
std::string describe(const Array& x);

}  // namespace pairgrad::kernels
