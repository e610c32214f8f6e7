#pragma once

#include "attention_pair_bias.hpp"
#include "pair_block.hpp"
#include "stack.hpp"

namespace pairgrad {

/// Those that a PairBlock has too mean the same.
struct PairformerBlockOptions {
  Index channels = 0;         ///< Of the pair
  Index single_channels = 0;  ///< 0 for no single track
  Index single_heads = 16;
  Index hidden = channels;
  Index heads = 4;
  Index factor = 4;
  bool fused = false;
  double dropout = 0.25;
  bool zero_init = true;
  Index attention_hidden = channels;
  bool transpose_bias = false;
  bool mask_transition = false;
};

/// One block of AlphaFold 3's algorithm 17: a PairBlock with SwiGLU and without biases, and then the single track.
struct PairformerBlock {
  PairBlock pair_block;
  std::optional<AttentionPairBias> single_attention;
  std::optional<Transition> single_transition;

  PairformerBlock(const PairformerBlockOptions& options, Rng& rng);
  void visit(Visitor& v);

  /// single [..., N, single_channels], or {} without that track, and pair [..., N, N, channels] -> both, with their
  /// updates added. If only one of `mask` [..., N] and `pair_mask` [..., N, N] is given, the other follows from it.
  std::pair<Tensor, Tensor> operator()(Tensor single, const Input& input, Tensor mask = {}, Tensor pair_mask = {},
                                       Rng* rng = nullptr) const;
};

using PairformerStackOptions = StackOptions<PairformerBlockOptions>;

struct PairformerStack : Stack<PairformerBlock, PairformerBlockOptions> {
  using Stack::Stack;

  std::pair<Tensor, Tensor> operator()(Tensor single, const Input& input, const Tensor& mask = {},
                                       const Tensor& pair_mask = {}, Rng* rng = nullptr) const;
};

}  // namespace pairgrad
