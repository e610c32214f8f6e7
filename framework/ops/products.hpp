#pragma once

#include "arguments.hpp"

// The operands of a product have one float type.
namespace pairgrad {

/// input [..., in] times weights [in, out...], plus the optional bias [out...] -> [..., out...].
/// With `in_axes` above 1, `in` is that many axes: input [..., H, d] and weights [H, d, out] -> [..., out].
Tensor linear(const Input& input, Tensor weights, Tensor bias = {}, int in_axes = 1);

/// input [..., m, k] times b [..., k, n] -> [..., m, n]. Leading axes broadcast, and vectors are taken as in NumPy.
Tensor matmul(const Input& input, Tensor b);

}  // namespace pairgrad
