#pragma once

#include "array.hpp"

// Decompositions, by xtensor-blas. Each takes a stack [..., m, n] of finite matrices, and all but `solve` work in
// float64.
namespace pairgrad::kernels {

/// u [..., m, k], the values [..., k] from the largest, and vh [..., k, n], for the smaller size k.
std::array<Array, 3> svd(const Array& x);
/// The values [..., n] of symmetric matrices from the lowest, and their vectors as columns.
std::array<Array, 2> eigh(const Array& x);
/// [...]
Array det(const Array& x);
/// The x [..., n, k] for which a x = b, in the type of both. They have the same leading axes. Throws, naming
/// `operation`, if a matrix is singular to within rounding.
Array solve(std::string_view operation, const Array& a, const Array& b);

}  // namespace pairgrad::kernels
