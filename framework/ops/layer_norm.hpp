#pragma once

#include "arguments.hpp"

namespace pairgrad {

/// Brings input [..., c] to mean 0 and variance 1 along its last axis, then applies the optional scale and offset [c].
Tensor layer_norm(const Input& input, Tensor scale = {}, Tensor offset = {}, double epsilon = 1e-5);

}  // namespace pairgrad
