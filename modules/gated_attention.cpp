#include "gated_attention.hpp"

#include "../framework/ops.hpp"
#include "initial.hpp"

namespace pairgrad {
namespace {
constexpr std::string_view name = "GatedAttention";
}

Tensor GatedAttention::operator()(const Input& query, const Tensor& memory, const AttentionOptions& options) const {
  Tensor source = memory.defined() ? memory : query;
  require(query.rank() >= 2 && source.rank() >= 2,
          "{}: the query {} and the memory {} must be [..., positions, channels]", name, query.shape(), source.shape());
  const Shape keys =
      broadcast_shapes(name, query.shape().before(-2), source.shape().before(-2)) + Shape{source.shape()[-2]};
  const bool attends_to_itself = source.is(query);
  source = with_tame_padding(source, checked_key_mask(name, options.key_mask, keys, DType::boolean));
  if (options.mask.defined() && options.mask.rank() == keys.rank() + 2) {
    // Keys that no query sees are padding too. `attention` reports a mask that does not fit.
    const Tensor seen = any(options.mask, {-3, -2});
    if (broadcasts_to(seen.shape(), keys)) source = with_tame_padding(source, seen);
  }
  const Tensor x = attends_to_itself ? source : Tensor(query);

  const auto heads_first = [](const Input& rows, const Tensor& weights, const Tensor& bias = {}) {
    return transpose(linear(rows, weights, bias), -3, -2);
  };
  const Tensor q = heads_first(x, query_w, query_b);
  const Tensor k = heads_first(source, key_w);
  const Tensor v = heads_first(source, value_w);
  Tensor attended = transpose(attention(q, k, v, options), -3, -2);
  if (gating_w.defined()) attended *= sigmoid(linear(x, gating_w, gating_b));
  return linear(attended, output_w, output_b, 2);
}

GatedAttention::GatedAttention(const GatedAttentionOptions& options, Rng& rng) {
  const Shape query{positive(name, "query_channels", options.query_channels)};
  const Shape memory{positive(name, "memory_channels", options.memory_channels)};
  const Shape keys{options.heads, channels_per_head(name, "key_channels", options.key_channels, options.heads)};
  const Shape values{options.heads, channels_per_head(name, "value_channels", options.value_channels, options.heads)};
  const Shape output{positive(name, "output_channels", options.output_channels)};
  query_w = initial_weights(query, keys, Init::glorot, rng);
  if (options.query_bias) query_b = Parameter(zeros(keys));
  key_w = initial_weights(memory, keys, Init::glorot, rng);
  value_w = initial_weights(memory, values, Init::glorot, rng);
  if (options.gating) {
    gating_w = Parameter(zeros(query + values));
    if (options.bias) gating_b = Parameter(ones(values));
  }
  output_w = initial_weights(values, output, final_init(options.zero_init, Init::glorot), rng);
  if (options.bias) output_b = Parameter(zeros(output));
}

void GatedAttention::visit(Visitor& v) {
  v("query_w", query_w);
  v("query_b", query_b);
  v("key_w", key_w);
  v("value_w", value_w);
  v("gating_w", gating_w);
  v("gating_b", gating_b);
  v("output_w", output_w);
  v("output_b", output_b);
}

Index channels_per_head(std::string_view module, std::string_view option, Index channels, Index heads) {
  require(positive(module, option, channels) % positive(module, "heads", heads) == 0,
          "{}: {} must be a multiple of the {} heads, but is {}", module, option, heads, channels);
  return channels / heads;
}

}  // namespace pairgrad
