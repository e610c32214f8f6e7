#pragma once

#include "pairgrad/framework/kernels/array.hpp"

// x and its gradient are contiguous [..., c] with c > 0; scale and offset are contiguous [c].
namespace pairgrad::kernels {

struct Normalized {
  Array out;
  Array moments;  ///< [rows, 2], for the backward pass
};

struct LayerNormGradients {
  Array x;
  Array scale;
  Array offset;
};

Normalized layer_norm(const Array& x, const Array& scale, const Array& offset, double epsilon);

LayerNormGradients layer_norm_backward(const Array& grad, const Array& x, const Array& scale, const Array& moments);

}  // namespace pairgrad::kernels
