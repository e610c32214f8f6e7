#pragma once

#include "array.hpp"

// Arrays here are contiguous, and indices are int64.
namespace pairgrad::kernels {

/// Throws, naming `operation`, unless the array, which may be strided, is int64 and within [0, count).
void check_indices(std::string_view operation, const Array& indices, Index count);

/// x [outer, count, inner], indices [n] -> [outer, n, inner]
Array gather(const Array& x, const Array& indices);

/// The reverse: adds values [outer, n, inner] into zeros [outer, count, inner].
Array scatter_add(const Array& values, const Array& indices, Index count);

}  // namespace pairgrad::kernels
