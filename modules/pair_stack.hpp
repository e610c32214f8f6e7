#pragma once

#include "pairgrad/modules/pair_block.hpp"

namespace pairgrad {

struct PairStackOptions {
  Index blocks = 0;
  PairBlockOptions block{};
  bool recompute = false;  ///< Keep only each block's input, and run the block again in the backward pass.
};

/// Pair blocks in sequence, called as one is.
struct PairStack {
  std::vector<PairBlock> blocks;
  bool recomputes;

  PairStack(const PairStackOptions& options, Rng& rng);
  void visit(Visitor& v) { v("block", blocks); }
  Tensor operator()(const Input& input, const Tensor& mask = {}, Rng* rng = nullptr) const;
};

}  // namespace pairgrad
