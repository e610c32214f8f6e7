#pragma once

#include "pairgrad/framework/tensor.hpp"

// The operands of a product have one float type.
namespace pairgrad {

/// x [..., in] times weights [in, out...], plus the optional bias [out...] -> [..., out...].
/// With `in_axes` above 1, `in` is that many axes: x [..., H, d] and weights [H, d, out] -> [..., out].
Tensor linear(Tensor x, Tensor weights, Tensor bias = {}, int in_axes = 1);

/// a [..., m, k] times b [..., k, n] -> [..., m, n]. Leading axes broadcast, and vectors are taken as in NumPy.
Tensor matmul(Tensor a, Tensor b);

}  // namespace pairgrad
