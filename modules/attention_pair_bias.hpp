#pragma once

#include "gated_attention.hpp"
#include "layer_norm.hpp"

namespace pairgrad {

struct AttentionPairBiasOptions {
  Index channels = 0;
  Index pair_channels = 0;
  Index heads = 16;
  bool zero_init = true;
};

/// AlphaFold 3's algorithm 24, as the Pairformer uses it: single [..., N, channels], pair [..., N, N, pair_channels]
/// and mask [..., N] -> the single's update.
struct AttentionPairBias {
  AttentionPairBiasOptions options;
  LayerNorm query_norm, feat_2d_norm;
  Parameter feat_2d_weights;  ///< [pair_channels, H]
  GatedAttention attention;

  AttentionPairBias(const AttentionPairBiasOptions& chosen, Rng& rng);
  void visit(Visitor& v);
  Tensor operator()(const Input& single, const Tensor& pair, const Tensor& mask = {}) const;
};

}  // namespace pairgrad
