#pragma once

#include "array.hpp"

// x and its gradient are contiguous [..., c] with c > 0; scale and offset are contiguous [c].
namespace pairgrad::kernels {

struct LayerNormGradients {
  Array scale;
  Array offset;
};

/// Writes to the contiguous `out`, and returns the moments [rows, 2] for the backward pass.
Array layer_norm(const Array& x, const Array& scale, const Array& offset, double epsilon, const Array& out);

/// Writes the gradient of `x`, plus the optional `start`, to `d_x`, which may be `start` or `grad`.
LayerNormGradients layer_norm_backward(const Array& grad, const Array& x, const Array& scale, const Array& moments,
                                       const Array& start, const Array& d_x);

/// Differentiates that gradient of `x`, given its cotangent `h`: the gradients of `grad`, `x` and `scale`.
std::array<Array, 3> layer_norm_second(const Array& h, const Array& grad, const Array& x, const Array& scale,
                                       const Array& moments);

}  // namespace pairgrad::kernels
