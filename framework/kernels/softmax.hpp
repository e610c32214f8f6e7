#pragma once

#include "pairgrad/framework/kernels/array.hpp"

namespace pairgrad::kernels {

/// The softmax, or its logarithm, along the last axis of a contiguous array.
Array softmax(const Array& x, bool take_log);

}  // namespace pairgrad::kernels
