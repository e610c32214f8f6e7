#pragma once

#include "dropout.hpp"
#include "stack.hpp"
#include "transition.hpp"
#include "triangle_attention.hpp"
#include "triangle_multiplication.hpp"

namespace pairgrad {

struct PairBlockOptions {
  Index channels = 0;
  Index hidden = channels;  ///< Of the triangle multiplications
  Index heads = 4;
  Index factor = 4;  ///< Of the transition
  bool fused = false;
  double dropout = 0.25;
  bool zero_init = true;
  bool attention_first = false;  ///< Before the multiplications, as in the template stack of AlphaFold's monomer models
  bool bias = true;
  bool swiglu = false;
  Index attention_hidden = channels;  ///< Of the triangle attentions, over all heads
  bool transpose_bias = false;        ///< Of the ending node, as in AlphaFold 3 and OpenFold3
  bool mask_transition = false;       ///< The transition adds nothing where the mask is 0, as in OpenFold3.
};

/// The pair updates of one Evoformer block: lines 6 to 10 of AlphaFold's algorithm 6.
struct PairBlock {
  TriangleMultiplication outgoing, incoming;
  TriangleAttention starting, ending;
  Transition transition;
  Dropout row_dropout, column_dropout;
  bool attention_first, mask_transition;

  PairBlock(const PairBlockOptions& options, Rng& rng);
  void visit(Visitor& v);

  /// A pair [..., N, N, channels] and mask [..., N, N] -> the pair with its updates added.
  /// Dropout acts if there is an `rng`.
  Tensor operator()(const Input& input, const Tensor& mask = {}, Rng* rng = nullptr) const;
};

using PairStackOptions = StackOptions<PairBlockOptions>;

struct PairStack : Stack<PairBlock, PairBlockOptions> {
  using Stack::Stack;

  Tensor operator()(const Input& input, const Tensor& mask = {}, Rng* rng = nullptr) const {
    Tensor pair = input;
    for (const PairBlock& block : blocks) pair = run(block, pair, mask, rng);
    return pair;
  }
};

}  // namespace pairgrad
