#include "pairformer.hpp"

namespace pairgrad {
namespace {
constexpr std::string_view name = "PairformerBlock";
}

std::pair<Tensor, Tensor> PairformerBlock::operator()(Tensor single, const Input& input, Tensor mask, Tensor pair_mask,
                                                      Rng* rng) const {
  require(
      single.defined() == single_attention.has_value(), "{}: {}", name,
      single.defined() ? "it has no single track; set single_channels, or give no single" : "the single is missing");
  require(input.rank() >= 3, "{}: the pair must be [..., N, N, channels], but is {}", name, input.shape());
  require(!mask.defined() || mask.rank() < input.rank() - 1,
          "{}: the mask is [..., N]; a pair_mask [..., N, N] goes after it", name);
  mask = checked_mask(name, mask, input.shape().before(-2), DType::boolean);
  if (mask.defined()) mask = broadcast_to(mask, input.shape().before(-2));
  if (mask.defined() && !pair_mask.defined()) pair_mask = unsqueeze(mask, -1) && unsqueeze(mask, -2);

  const Tensor pair = pair_block(input, pair_mask, rng);
  if (!single.defined()) return {single, pair};
  if (pair_mask.defined() && !mask.defined()) mask = any(pair_mask, -2);
  require(single.rank() > 0 && single.shape().before(-1) == input.shape().before(-2),
          "{}: the single {} and the pair {} must be [..., N, {}] and [..., N, N, {}]", name, single.shape(),
          input.shape(), single_attention->options.channels, input.shape()[-1]);
  single = with_tame_padding(single, mask);
  single += (*single_attention)(single, pair, mask);
  const Tensor update = (*single_transition)(single);
  return {single + (pair_block.mask_transition && mask.defined() ? unsqueeze(mask, -1) * update : update), pair};
}

PairformerBlock::PairformerBlock(const PairformerBlockOptions& options, Rng& rng)
    : pair_block({.channels = options.channels,
                  .hidden = options.hidden,
                  .heads = options.heads,
                  .factor = options.factor,
                  .fused = options.fused,
                  .dropout = options.dropout,
                  .zero_init = options.zero_init,
                  .bias = false,
                  .swiglu = true,
                  .attention_hidden = options.attention_hidden,
                  .transpose_bias = options.transpose_bias,
                  .mask_transition = options.mask_transition},
                 rng) {
  if (options.single_channels == 0) return;
  single_attention.emplace(
      AttentionPairBiasOptions{options.single_channels, options.channels, options.single_heads, options.zero_init},
      rng);
  single_transition.emplace(
      TransitionOptions{options.single_channels, options.factor, options.zero_init, /*bias=*/false, /*swiglu=*/true},
      rng);
}

void PairformerBlock::visit(Visitor& v) {
  pair_block.visit(v);
  v("single_attention", single_attention);
  v("single_transition", single_transition);
}

std::pair<Tensor, Tensor> PairformerStack::operator()(Tensor single, const Input& input, const Tensor& mask,
                                                      const Tensor& pair_mask, Rng* rng) const {
  Tensor pair = input;
  for (const PairformerBlock& block : blocks) std::tie(single, pair) = run(block, single, pair, mask, pair_mask, rng);
  return {single, pair};
}

}  // namespace pairgrad
