#include "pairgrad/modules/triangle_attention.hpp"

#include <cmath>

#include "pairgrad/framework/recompute.hpp"
#include "pairgrad/framework/tiled.hpp"
#include "pairgrad/modules/pair_inputs.hpp"

namespace pairgrad {
namespace {

constexpr std::string_view name = "TriangleAttention";

// rows [R, N, c], mask [R, N, 1]
Tensor attend(const GatedAttention& attention, const Tensor& bias, const Tensor& rows, const Tensor& mask) {
  return attention(rows, rows, mask.defined() ? unsqueeze(transpose(mask), 1) : mask, bias);
}

}  // namespace

Tensor TriangleAttention::operator()(const Tensor& pair, const Tensor& mask) const {
  const Tensor pair_mask = checked_pair_mask(name, pair, options.channels, mask);
  if (pair.size() == 0) return pair;
  const auto oriented = [&](const Tensor& x) {
    return options.node == Node::ending && x.defined() ? transpose(x, -3, -2) : x;
  };
  return oriented(along_rows(oriented(pair), oriented(pair_mask)));
}

Tensor TriangleAttention::along_rows(const Tensor& pair, const Tensor& mask) const {
  if (pair.rank() > 3) {  // All rows of a tile share one bias, so the samples of a batch go one by one.
    std::vector<Tensor> samples = chunk(pair, pair.shape()[0]);
    for (Index i = 0; i < std::ssize(samples); ++i) {
      samples[i] = along_rows(squeeze(samples[i], 0), mask.defined() ? select(mask, 0, i) : mask);
    }
    return stack(samples);
  }
  const Tensor x = query_norm(pair);
  const Tensor bias = contiguous(einsum("qkc,ch->hqk", x, feat_2d_weights));
  return tiled<2>(lean(attend, attention, bias), x, mask);
}

TriangleAttention::TriangleAttention(const TriangleAttentionOptions& chosen, Rng& rng)
    : options(chosen),
      query_norm(options.heads * channels_per_head(name, "channels", options.channels, options.heads)),
      feat_2d_weights(randn({options.channels, options.heads}, rng) / std::sqrt(options.channels)),
      attention({.query_channels = options.channels, .heads = options.heads, .zero_init = options.zero_init}, rng) {}

void TriangleAttention::visit(Visitor& v) {
  v("query_norm", query_norm);
  v("feat_2d_weights", feat_2d_weights);
  v("attention", attention);
}

}  // namespace pairgrad
