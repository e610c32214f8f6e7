#pragma once

#include "gated_attention.hpp"
#include "layer_norm.hpp"

namespace pairgrad {

/// Which edges the edge ij attends to: those that start at i, or those that end at j.
enum class Node { starting, ending };

struct TriangleAttentionOptions {
  Index channels = 0;
  Index heads = 4;
  Node node = Node::starting;
  bool zero_init = true;
  bool bias = true;             ///< Of the gate and the output
  Index hidden = channels;      ///< The total over the heads
  bool transpose_bias = false;  ///< Swap query and key in the logits' bias, as AlphaFold 3's ending node does.
};

/// AlphaFold's algorithms 13 and 14: pair [..., N, N, channels] and mask [..., N, N] -> the pair's update.
struct TriangleAttention {
  TriangleAttentionOptions options;
  LayerNorm query_norm;
  Parameter feat_2d_weights;  ///< [channels, H]
  GatedAttention attention;

  TriangleAttention(const TriangleAttentionOptions& chosen, Rng& rng);
  void visit(Visitor& v);
  Tensor operator()(const Input& pair, const Tensor& mask = {}) const;
};

}  // namespace pairgrad
