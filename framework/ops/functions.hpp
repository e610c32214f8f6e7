#pragma once

#include "../autodiff/tensor.hpp"

// Element-wise functions of one tensor, of any shape. Bools and integers become float32. A NaN stays a NaN.
namespace pairgrad {

Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
/// 1 / sqrt(x)
Tensor rsqrt(const Tensor& x);
/// log(1 + x), with all its digits for a small x
Tensor log1p(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
/// These five keep integers as integers.
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor square(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor relu(const Tensor& x);

/// bool
Tensor isnan(const Tensor& x);

/// 1 / (1 + exp(-x))
Tensor sigmoid(const Tensor& x);
/// x where it is positive, else x times the slope
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
/// x sigmoid(x)
Tensor silu(const Tensor& x);
/// x times the normal distribution function, exactly, not by the tanh approximation.
Tensor gelu(const Tensor& x);
/// log(1 + exp(x))
Tensor softplus(const Tensor& x);

/// mask * value * sigmoid(logits). `value` and `logits` have one shape and float type, and the optional mask
/// has their rank.
Tensor gated(Tensor value, Tensor logits, const Tensor& mask = {});

}  // namespace pairgrad
