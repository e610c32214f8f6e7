#pragma once

#include "../autodiff/tensor.hpp"

// Each takes finite matrices, with any leading axes. A vector's sign is such that its largest element is positive.
// Where two values are equal, or a singular value is 0, vectors are arbitrary, and a loss that depends on the choice
// gets NaN gradients.
namespace pairgrad {

/// x [..., m, n] -> u [..., m, k], s [..., k] from the largest, and vh [..., k, n], for the smaller size k.
std::array<Tensor, 3> svd(const Tensor& x);

/// A symmetric x [..., n, n] -> its eigenvalues [..., n] from the lowest, and the eigenvectors as columns.
std::array<Tensor, 2> eigh(const Tensor& x);

/// x [..., n, n] -> [...]
Tensor det(const Tensor& x);

/// x [..., n, n] -> its inverse. A matrix that is singular to within rounding throws.
Tensor inverse(const Tensor& x);

/// The x for which matmul(a, x) is b, for a [..., n, n]. As in PyTorch, `b` is vectors if it is [n] or has the shape of
/// `a` without its last axis, and else matrices [..., n, k]. The leading axes broadcast. A singular matrix throws.
Tensor solve(const Tensor& a, const Tensor& b);

}  // namespace pairgrad
