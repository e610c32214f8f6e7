#include "attention_pair_bias.hpp"

namespace pairgrad {
namespace {
constexpr std::string_view name = "AttentionPairBias";
}

Tensor AttentionPairBias::operator()(const Input& single, const Tensor& pair, const Tensor& mask) const {
  require(single.rank() >= 2 && single.shape()[-1] == options.channels &&
              pair.shape() == single.shape().before(-1) + Shape{single.shape()[-2], options.pair_channels},
          "{}: the single {} and the pair {} must be [..., N, {}] and [..., N, N, {}]", name, single.shape(),
          pair.shape(), options.channels, options.pair_channels);
  const Tensor present = checked_key_mask(name, mask, single.shape().before(-1), DType::boolean);
  if (single.size() == 0) return single;
  const Tensor pairs = present.defined() ? unsqueeze(present, -1) && unsqueeze(present, -2) : present;
  const Tensor bias = einsum("...qkc,ch->...hqk", feat_2d_norm(with_tame_padding(pair, pairs)), feat_2d_weights);
  return attention(query_norm(with_tame_padding(single, present)), {.bias = bias, .key_mask = present});
}

AttentionPairBias::AttentionPairBias(const AttentionPairBiasOptions& chosen, Rng& rng)
    : options(chosen),
      query_norm(options.heads * channels_per_head(name, "channels", options.channels, options.heads)),
      feat_2d_norm(positive(name, "pair_channels", options.pair_channels)),
      feat_2d_weights(initial_weights({options.pair_channels}, {options.heads}, Init::linear, rng)),
      attention({.query_channels = options.channels,
                 .heads = options.heads,
                 .zero_init = options.zero_init,
                 .bias = false,
                 .query_bias = true},
                rng) {}

void AttentionPairBias::visit(Visitor& v) {
  v("query_norm", query_norm);
  v("feat_2d_norm", feat_2d_norm);
  v("feat_2d_weights", feat_2d_weights);
  v("attention", attention);
}

}  // namespace pairgrad
