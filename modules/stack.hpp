#pragma once

#include "../framework/transforms/recompute.hpp"
#include "initial.hpp"

namespace pairgrad {

template <class BlockOptions>
struct StackOptions {
  Index blocks = 0;
  BlockOptions block{};
  bool recompute = false;  ///< Keep only each block's inputs, and run the block again in the backward pass.
};

/// What the stacks share. Each is called as its block is.
template <class Block, class BlockOptions>
struct Stack {
  std::vector<Block> blocks;
  bool recomputes;

  Stack(const StackOptions<BlockOptions>& options, Rng& rng) : recomputes(options.recompute) {
    positive("a stack", "blocks", options.blocks);
    for (Index i = 0; i < options.blocks; ++i) blocks.emplace_back(options.block, rng);
  }
  void visit(Visitor& v) { v("block", blocks); }

 protected:
  auto run(const Block& block, const auto&... args) const {
    return recomputes ? recompute(block, args...) : block(args...);
  }
};

}  // namespace pairgrad
