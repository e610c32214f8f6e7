#pragma once

#include "pairgrad/framework/arguments.hpp"

namespace pairgrad {

/// Picks along an axis by int64 indices in [0, size), as numpy.take does: x [a..., n, b...] -> [a..., indices...,
/// b...].
Tensor gather(const Tensor& x, const Tensor& indices, Axis axis = 0);

/// int64 indices [...] in [0, classes) -> [..., classes]
Tensor one_hot(const Tensor& indices, Count classes, DType dtype = DType::float32);

/// x [..., rows, columns], zeroed except where column - row >= diagonal; for tril, <= diagonal.
Tensor triu(const Tensor& x, Count diagonal = 0);
Tensor tril(const Tensor& x, Count diagonal = 0);

}  // namespace pairgrad
