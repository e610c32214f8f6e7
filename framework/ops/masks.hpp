#pragma once

#include <string_view>

#include "../autodiff/tensor.hpp"
#include "../nn/rng.hpp"

namespace pairgrad {

/// Throws unless `x` broadcasts to `shape` and has its rank, or none. With fewer axes it could lie along the wrong
/// ones.
void require_same_axes(std::string_view operation, std::string_view name, const Tensor& x, const Shape& shape);

/// `mask` as constant zeros and ones of type `dtype`; an omitted mask stays omitted.
/// Throws, naming `operation`, if it holds anything else or lacks the axes of `shape`.
Tensor checked_mask(std::string_view operation, const Tensor& mask, const Shape& shape, DType dtype);

/// The same for a mask of positions [..., K], which may also be one [K] for all.
Tensor checked_key_mask(std::string_view operation, const Tensor& mask, const Shape& shape, DType dtype);

/// x [..., K, channels], with zeros for the values that are NaN or could overflow, at the positions that `mask` [...,
/// K] leaves out. A module calls it first, since multiplying by the mask would not remove them.
Tensor with_tame_padding(const Tensor& x, const Tensor& mask);

/// Random factors: 0 with probability `rate`, else 1 / (1 - rate).
Tensor dropout_mask(const Shape& shape, double rate, Rng& rng, DType dtype = DType::float32);

/// `x` times a dropout mask, which is the same all along `shared_axes`. With a null `rng` it is `x` itself.
Tensor dropout(const Tensor& x, double rate, Rng* rng, const Axes& shared_axes = {});

}  // namespace pairgrad
