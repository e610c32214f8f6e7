#pragma once

#include "layer_norm.hpp"
#include "linear.hpp"

namespace pairgrad {

struct TransitionOptions {
  Index channels = 0;
  Index factor = 4;  ///< How many times wider it is inside
  bool zero_init = true;
  bool bias = true;
  bool swiglu = false;  ///< In place of the ReLU, as in AlphaFold 3
};

/// AlphaFold's algorithm 15: x [..., channels] -> its update, in the same shape.
struct Transition {
  LayerNorm input_layer_norm;
  Linear transition1;
  Linear transition2;
  std::optional<Linear> swiglu_gate;

  Transition(const TransitionOptions& options, Rng& rng);
  void visit(Visitor& v);
  Tensor operator()(const Input& x) const;
};

}  // namespace pairgrad
