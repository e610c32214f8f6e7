#pragma once

#include "pair_block.hpp"
#include "stack.hpp"

namespace pairgrad {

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
