#pragma once

#include <string_view>

#include "pairgrad/framework/rng.hpp"

namespace pairgrad {

/// `mask` as constant zeros and ones of type `dtype`; an omitted mask stays omitted.
/// Throws, naming `operation`, if it holds anything else or does not broadcast to `shape`.
Tensor checked_mask(std::string_view operation, const Tensor& mask, const Shape& shape, DType dtype);

/// Random factors: 0 with probability `rate`, else 1 / (1 - rate).
Tensor dropout_mask(const Shape& shape, double rate, Rng& rng, DType dtype = DType::float32);

/// `x` times a dropout mask, which is the same all along `shared_axes`. With a null `rng` it is `x` itself.
Tensor dropout(const Tensor& x, double rate, Rng* rng, const Axes& shared_axes = {});

}  // namespace pairgrad
