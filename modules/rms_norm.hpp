#pragma once

#include "../framework/nn/module.hpp"
#include "../framework/ops.hpp"
#include "initial.hpp"

namespace pairgrad {

struct RMSNormOptions {
  bool scale = true;
  std::optional<double> epsilon{};  ///< By default the precision of the input's type
};

/// Divides x [..., channels] by its root mean square along the last axis.
struct RMSNorm {
  Parameter scale;  ///< [channels], or absent
  std::optional<double> epsilon;

  explicit RMSNorm(Index channels, const RMSNormOptions& options = {}) : epsilon(options.epsilon) {
    positive("RMSNorm", "channels", channels);
    if (options.scale) scale = Parameter(ones({channels}));
  }

  void visit(Visitor& v) {
    v("scale", scale);
    v.setting("epsilon", epsilon ? fmt::format("{:g}", *epsilon) : "default");
  }

  Tensor operator()(const Input& x) const { return rms_norm(x, scale, epsilon); }
};

}  // namespace pairgrad
