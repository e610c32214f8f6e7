#pragma once

#include "array.hpp"

namespace pairgrad::kernels {

/// The softmax, or its logarithm, along the last axis of a contiguous array.
Array softmax(const Array& x, bool take_log);

/// The gradient of `x`, from that of the result `y`. Both are contiguous, and a writable `grad` is written over.
Array softmax_backward(Array grad, const Array& y, bool take_log);

}  // namespace pairgrad::kernels
