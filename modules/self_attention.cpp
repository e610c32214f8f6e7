#include "pairgrad/modules/self_attention.hpp"

#include "pairgrad/modules/gated_attention.hpp"

namespace pairgrad {
namespace {
constexpr std::string_view name = "SelfAttention";
}

Tensor SelfAttention::operator()(const Tensor& x, const Tensor& mask, Rng* rng) const {
  require(x.rank() >= 2 && x.shape()[-1] == options.channels, "{}: the input must be [..., T, {}], but is {}", name,
          options.channels, x.shape());
  const Shape batch = x.shape().before(-2);
  const Index length = x.shape()[-2];

  if (mask.defined()) {
    require(mask.rank() > 0 && mask.shape()[-1] == length, "{}: the mask must be [..., {}], but is {}", name, length,
            mask.shape());
  }
  Tensor visible = checked_mask(name, mask, batch + Shape{length}, DType::boolean);
  if (visible.defined()) visible = unsqueeze(unsqueeze(visible, -2), -2);
  if (options.causal) {
    const Tensor not_later = tril(ones({length, length}, DType::boolean));
    visible = visible.defined() ? visible && not_later : not_later;
  }
  const Tensor kept =
      rng ? dropout_mask(batch + Shape{options.heads, length, length}, weight_dropout.rate, *rng, x.dtype()) : Tensor{};

  const auto heads_first = [&](const Linear& layer) {
    return transpose(reshape(layer(x), batch + Shape{length, options.heads, options.channels / options.heads}), -3, -2);
  };
  const Tensor q = heads_first(query);
  const Tensor k = heads_first(key);
  const Tensor v = heads_first(value);
  const Tensor attended = reshape(transpose(attention(q, k, v, {}, visible, kept), -3, -2), x.shape());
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
}

}  // namespace pairgrad
