#pragma once

#include "layer_norm.hpp"
#include "linear.hpp"

namespace pairgrad {

struct OuterProductMeanOptions {
  Index channels = 0;
  Index hidden = 32;
  Index output_channels = channels;
  bool bias = true;           ///< Of the two projections. The output always has one.
  bool divide_first = false;  ///< By max(count, 1), before the output's bias, as Boltz does
  bool zero_init = true;
};

/// AlphaFold's algorithm 10: msa [..., S, N, channels] and mask [..., S, N] -> [..., N, N, output_channels].
struct OuterProductMean {
  OuterProductMeanOptions options;
  LayerNorm norm;
  Linear left, right;
  Parameter output_w, output_b;  ///< [hidden, hidden, out] and [out]

  OuterProductMean(const OuterProductMeanOptions& chosen, Rng& rng);
  void visit(Visitor& v);
  Tensor operator()(const Input& msa, const Tensor& mask = {}) const;
};

}  // namespace pairgrad
