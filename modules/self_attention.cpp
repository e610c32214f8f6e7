#include "self_attention.hpp"

#include "gated_attention.hpp"

namespace pairgrad {
namespace {
constexpr std::string_view name = "SelfAttention";
}

Tensor SelfAttention::operator()(const Input& input, const Tensor& mask, Rng* rng) const {
  require(input.rank() >= 2 && input.shape()[-1] == options.channels, "{}: the input must be [..., T, {}], but is {}",
          name, options.channels, input.shape());
  const Shape batch = input.shape().before(-2);
  const Index length = input.shape()[-2];
  const Tensor present = checked_key_mask(name, mask, batch + Shape{length}, DType::boolean);
  const Tensor x = with_tame_padding(input, present);

  const Tensor kept =
      rng ? dropout_mask(batch + Shape{options.heads, length, length}, weight_dropout.rate, *rng, x.dtype()) : Tensor{};

  const auto heads_first = [&](const Linear& layer) {
    return rearrange(layer(x), "... t (h d) -> ... h t d", {{"h", options.heads}});
  };
  const Tensor q = heads_first(query);
  const Tensor k = heads_first(key);
  const Tensor v = heads_first(value);
  const Tensor heads = attention(q, k, v, {.key_mask = present, .dropout = kept, .causal = options.causal});
  const Tensor attended = rearrange(heads, "... h t d -> ... t (h d)");
  return fc(gate ? attended * sigmoid((*gate)(x)) : attended);
}

SelfAttention::SelfAttention(const SelfAttentionOptions& chosen, Rng& rng)
    : options(chosen),
      query(options.channels, options.heads * channels_per_head(name, "channels", options.channels, options.heads),
            rng),
      key(options.channels, options.channels, rng),
      value(options.channels, options.channels, rng),
      fc(options.channels, options.channels, rng),
      weight_dropout(options.dropout) {
  if (options.gating) gate.emplace(options.channels, options.channels, rng, gate_options());
}

void SelfAttention::visit(Visitor& v) {
  v("query", query);
  v("key", key);
  v("value", value);
  v("gate", gate);
  v("fc", fc);
  v.setting("heads", fmt::to_string(options.heads));
  if (!options.heads.is_stated) v.setting("default_heads", "true");
  v.setting("causal", fmt::to_string(options.causal));
}

}  // namespace pairgrad
