#pragma once

#include "arguments.hpp"

// Convolutions with the channels last, and with zeros around the input so that its size stays. As in PyTorch, the
// weights are not flipped, and an even kernel reaches further ahead than back.
namespace pairgrad {

/// input [..., length, in], weights [kernel, in, out] and the optional bias [out] -> [..., length, out]
Tensor conv1d(const Input& input, Tensor weights, Tensor bias = {}, Count dilation = 1);

/// input [..., height, width, in], weights [rows, columns, in, out] and the bias -> [..., height, width, out]
Tensor conv2d(const Input& input, Tensor weights, Tensor bias = {}, Count dilation = 1);

}  // namespace pairgrad
