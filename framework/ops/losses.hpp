#pragma once

#include "../autodiff/tensor.hpp"

// Each loss is a scalar: the mean over its entries, weighted by the optional `mask`, which has the rank of the targets
// and may hold any weights that are not negative. What lies under a zero does not matter, and an all-zero mask gives 0.
namespace pairgrad {

/// logits [..., classes], and int64 labels [...] or float probabilities [..., classes]. The mask is [...] for both.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& mask = {});

/// logits [...], targets [...] in [0, 1]
Tensor binary_cross_entropy(const Tensor& logits, const Tensor& targets, const Tensor& mask = {});

/// predictions [...], targets [...]
Tensor squared_error(const Tensor& predictions, const Tensor& targets, const Tensor& mask = {});
/// The same with absolute errors.
Tensor l1_loss(const Tensor& predictions, const Tensor& targets, const Tensor& mask = {});

}  // namespace pairgrad
