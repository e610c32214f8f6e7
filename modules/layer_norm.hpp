#pragma once

#include "../framework/nn/module.hpp"
#include "../framework/ops.hpp"
#include "initial.hpp"

namespace pairgrad {

struct LayerNormOptions {
  bool scale = true;
  bool offset = true;
  double epsilon = 1e-5;
};

/// Normalises x [..., channels] along its last axis.
struct LayerNorm {
  Parameter scale;   ///< [channels], or absent
  Parameter offset;  ///< [channels], or absent
  double epsilon;

  explicit LayerNorm(Index channels, const LayerNormOptions& options = {}) : epsilon(options.epsilon) {
    positive("LayerNorm", "channels", channels);
    if (options.scale) scale = Parameter(ones({channels}));
    if (options.offset) offset = Parameter(zeros({channels}));
  }

  void visit(Visitor& v) {
    v("scale", scale);
    v("offset", offset);
    v.setting("epsilon", fmt::format("{:g}", epsilon));
  }

  Tensor operator()(const Input& x) const { return layer_norm(x, scale, offset, epsilon); }
};

}  // namespace pairgrad
