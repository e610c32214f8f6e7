#pragma once

#include "../framework/nn/module.hpp"
#include "../framework/ops.hpp"

namespace pairgrad {

/// Zeroes a share `rate` of a tensor of any shape and scales up the rest, but only when the call is given an Rng.
struct Dropout {
  double rate;
  Axes shared_axes;  ///< The mask is the same all along these.

  explicit Dropout(double share, const Axes& shared = {}) : rate(share), shared_axes(shared) {
    require(rate >= 0 && rate < 1, "Dropout: the rate must be in [0, 1), but is {}", rate);
  }

  void visit(Visitor& /*v*/) {}

  Tensor operator()(const Tensor& x, Rng* rng = nullptr) const { return dropout(x, rate, rng, shared_axes); }
};

}  // namespace pairgrad
