#include "triangle_attention.hpp"

#include <cmath>

#include "pair_inputs.hpp"

namespace pairgrad {
namespace {
constexpr std::string_view name = "TriangleAttention";
}

Tensor TriangleAttention::operator()(const Input& pair, const Tensor& mask) const {
  const Tensor present = checked_pair_mask(name, pair, options.channels, mask);
  if (pair.size() == 0) return pair * 1;
  const auto oriented = [&](const Tensor& x) { return options.node == Node::ending ? transpose(x, -3, -2) : x; };
  const Tensor x = query_norm(oriented(with_tame_padding(pair, present)));
  const Tensor bias =
      unsqueeze(einsum(options.transpose_bias ? "...kqc,ch->...hqk" : "...qkc,ch->...hqk", x, feat_2d_weights), -4);
  const Tensor keys = present.defined() && options.node == Node::ending ? transpose(present) : present;
  return oriented(attention(x, {.bias = bias, .key_mask = keys}));
}

TriangleAttention::TriangleAttention(const TriangleAttentionOptions& chosen, Rng& rng)
    : options(chosen),
      query_norm(positive(name, "channels", options.channels)),
      feat_2d_weights(randn({options.channels, positive(name, "heads", options.heads)}, rng) /
                      std::sqrt(options.channels)),
      attention({.query_channels = options.channels,
                 .key_channels =
                     options.heads * channels_per_head(name, options.hidden == options.channels ? "channels" : "hidden",
                                                       options.hidden, options.heads),
                 .heads = options.heads,
                 .zero_init = options.zero_init,
                 .bias = options.bias},
                rng) {}

void TriangleAttention::visit(Visitor& v) {
  v("query_norm", query_norm);
  v("feat_2d_weights", feat_2d_weights);
  v("attention", attention);
  v.setting("node", options.node == Node::starting ? "starting" : "ending");
  v.setting("transpose_bias", fmt::to_string(options.transpose_bias));
}

}  // namespace pairgrad
