#pragma once

#include "../framework/ops.hpp"

namespace pairgrad {

/// Checks that `pair` is [..., N, N, channels], and returns its mask as bool [..., N, N].
/// An omitted mask stays omitted.
inline Tensor checked_pair_mask(std::string_view module, const Tensor& pair, Index channels, const Tensor& mask) {
  require(pair.rank() >= 3 && pair.shape()[-3] == pair.shape()[-2] && pair.shape()[-1] == channels,
          "{}: the pair representation must be [..., N, N, {}], but is {}", module, channels, pair.shape());
  if (!mask.defined()) return mask;
  const Shape pairs = pair.shape().before(-1);
  // Broadcasting would let a mask of positions [..., N] pass for one of pairs.
  require(mask.rank() >= 2 && mask.shape().from(-2) == pairs.from(-2), "{}: the mask must be {}, but is {}", module,
          pairs, mask.shape());
  return broadcast_to(checked_mask(module, mask, pairs, DType::boolean), pairs);
}

}  // namespace pairgrad
