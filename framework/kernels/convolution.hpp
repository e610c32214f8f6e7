#pragma once

#include "array.hpp"

// Images are contiguous [batch, height, width, channels], and weights [rows, columns, in, out].
namespace pairgrad::kernels {

/// The result at (y, x) reads the pixels (y - top + dilation * row, x - left + dilation * column), or zeros outside.
struct Window {
  Index rows, columns, dilation, top, left;
};

/// The bias [out] may be omitted.
Array convolve(const Array& images, const Array& weights, const Array& bias, const Window& window);

/// The gradient of the weights.
Array correlate(const Array& images, const Array& grad, const Window& window);

}  // namespace pairgrad::kernels
