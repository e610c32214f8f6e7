#pragma once

#include "array.hpp"

namespace pairgrad::kernels {

/// Throws, naming `operation`, unless the array is int64 and within [0, count).
void check_indices(std::string_view operation, const Array& indices, Index count);

/// result[i, j] = table[i, indices[i, j]], for axis 1. The two have one rank, and broadcast along the other axes.
Array take(const Array& table, const Array& indices, int axis);

/// The reverse: adds `values`, which have the shape of such a result, into a copy of `start`, or if that is omitted
/// into zeros.
Array scatter(const Array& values, const Array& indices, int axis, const Shape& table, const Array& start);

}  // namespace pairgrad::kernels
