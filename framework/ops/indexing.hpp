#pragma once

#include "reductions.hpp"

namespace pairgrad {

/// Picks along an axis by int64 indices in [0, size), as numpy.take does: x [a..., n, b...] -> [a..., indices...,
/// b...].
Tensor gather(const Tensor& x, const Tensor& indices, Axis axis = 0);

/// What `x[...]` calls. A number picks one position of the first axis, and int64 indices several; negative ones count
/// from the end. A bool mask over the first axes picks the entries where it is true, as one axis.
Tensor subscript(const Tensor& x, Count position);
Tensor subscript(const Tensor& x, const Tensor& indices);

/// Picks one element for each index: result[i, j] = x[i, indices[i, j]] along axis 1. The two have one rank, and
/// broadcast along the other axes.
Tensor take_along_dim(const Tensor& x, const Tensor& indices, Axis axis);

/// The reverse: `x`, with source[i, j] added at [i, indices[i, j]] along axis 1. The indices have the shape of the
/// source.
Tensor scatter_add(const Tensor& x, Axis axis, const Tensor& indices, const Tensor& source);

/// Reverses the order along one axis or several.
Tensor flip(const Tensor& x, const Over& over);

/// int64 indices [...] in [0, classes) -> [..., classes]
Tensor one_hot(const Tensor& indices, Count classes, DType dtype = DType::float32);

/// x [..., rows, columns], zeroed except where column - row >= diagonal; for tril, <= diagonal.
Tensor triu(const Tensor& x, Count diagonal = 0);
Tensor tril(const Tensor& x, Count diagonal = 0);

}  // namespace pairgrad
