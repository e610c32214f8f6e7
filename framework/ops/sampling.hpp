#pragma once

#include "../nn/rng.hpp"
#include "arguments.hpp"

// Random choices, as int64 positions.
namespace pairgrad {

/// 0, 1, ... count - 1 in a random order.
Tensor randperm(Count count, Rng& rng);

/// weights [..., n] -> [..., count] positions, each drawn in proportion to its weight. The weights need not sum to 1.
/// Without replacement, which is the default, no position comes twice in a row of the result.
Tensor multinomial(const Tensor& weights, Count count, Flag replacement, Rng& rng);
inline Tensor multinomial(const Tensor& weights, Count count, Rng& rng) {
  return multinomial(weights, count, false, rng);
}

}  // namespace pairgrad
