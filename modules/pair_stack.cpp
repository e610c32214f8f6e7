#include "pairgrad/modules/pair_stack.hpp"

#include "pairgrad/framework/recompute.hpp"

namespace pairgrad {

PairStack::PairStack(const PairStackOptions& options, Rng& rng) : recomputes(options.recompute) {
  positive("PairStack", "blocks", options.blocks);
  for (Index i = 0; i < options.blocks; ++i) blocks.emplace_back(options.block, rng);
}

Tensor PairStack::operator()(const Input& input, const Tensor& mask, Rng* rng) const {
  Tensor pair = input;
  for (const PairBlock& block : blocks) {
    pair = recomputes ? recompute(block, pair, mask, rng) : block(pair, mask, rng);
  }
  return pair;
}

}  // namespace pairgrad
