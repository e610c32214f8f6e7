#pragma once

#include "../framework/nn/module.hpp"
#include "../framework/ops.hpp"
#include "initial.hpp"

namespace pairgrad {

struct LinearOptions {
  Init init = Init::linear;
  bool bias = true;
  double initial_bias = 0;
};

/// A gate starts at sigmoid(1), mostly open; without a bias, half open.
constexpr LinearOptions gate_options(bool zero_init = true, bool bias = true) {
  return {.init = final_init(zero_init), .bias = bias, .initial_bias = 1};
}

/// x [..., in] -> [..., out]
struct Linear {
  Parameter weights;  ///< [in, out]
  Parameter bias;     ///< [out], or absent

  Linear(Index in, Index out, Rng& rng, const LinearOptions& options = {})
      : weights(initial_weights({positive("Linear", "in", in)}, {positive("Linear", "out", out)}, options.init, rng)),
        bias(options.bias ? Parameter(full({out}, options.initial_bias)) : Parameter()) {}

  void visit(Visitor& v) {
    v("weights", weights);
    v("bias", bias);
  }

  Tensor operator()(const Input& x) const { return linear(x, weights, bias); }
};

}  // namespace pairgrad
