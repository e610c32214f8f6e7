#pragma once

#include "../autodiff/tensor.hpp"

// Each takes finite matrices, with any leading axes. A vector's sign is such that its largest element is positive.
// Where two values are equal their vectors are arbitrary, and a loss that depends on them gets NaN gradients.
namespace pairgrad {

/// x [..., m, n] -> u [..., m, k], s [..., k] from the largest, and vh [..., k, n], for the smaller size k.
std::array<Tensor, 3> svd(const Tensor& x);

/// A symmetric x [..., n, n] -> its eigenvalues [..., n] from the lowest, and the eigenvectors as columns.
std::array<Tensor, 2> eigh(const Tensor& x);

/// x [..., n, n] -> [...]
Tensor det(const Tensor& x);

}  // namespace pairgrad
