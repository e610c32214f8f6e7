#include "attention.hpp"

#include <cmath>

#include "../kernels/attention.hpp"
#include "arithmetic.hpp"
#include "call_log.hpp"
#include "creation.hpp"
#include "definition.hpp"
#include "einsum.hpp"
#include "joining.hpp"
#include "masks.hpp"
#include "products.hpp"
#include "reductions.hpp"
#include "shapes.hpp"
#include "types.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

constexpr const char* no_gradient_for_dropout =
    "attention: the dropout factors get no gradient; pass them through stop_gradient";

Array with_dense_rows(const Tensor& x) {
  if (!x.defined()) return {};
  return x.array().strides[-1] == 1 ? x.array() : kernels::contiguous(x);
}

// An optional argument with one value for each key.
Tensor per_key(std::string_view name, const Tensor& x, const Shape& logits, DType dtype) {
  if (!x.defined()) return x;
  require_same_axes("attention", name, x, logits);
  return broadcast_to(cast(x, dtype), broadcast_shapes("attention", x.shape(), logits.from(-1)));
}

Tensor visible_keys(const AttentionOptions& options, const Shape& logits, DType dtype) {
  Tensor mask = checked_mask("attention", options.mask, logits, dtype);
  if (!options.key_mask.defined()) return mask;
  const bool for_all_heads = logits.rank() > 2 && options.key_mask.rank() != logits.rank() - 1;
  Tensor keys =
      checked_key_mask("attention", options.key_mask, logits.before(for_all_heads ? -3 : -2) + logits.from(-1), dtype);
  while (keys.rank() < logits.rank()) keys = unsqueeze(keys, -2);
  return mask.defined() ? mask * keys : keys;
}

// The inputs are the query, the key, the value, the bias, the mask, the dropout factors and, if it is causal, each
// query's position, from which a tile learns its place.
kernels::AttentionInputs inputs_of(const Call& call) {
  const auto input = [&](std::size_t i) { return with_dense_rows(call.inputs[i]); };
  const bool is_causal = call.inputs[6].defined() && call[6].size() > 0;
  return {input(0), input(1), input(2), input(3), input(4), input(5), is_causal ? *call[6].data<Index>() + 1 : 0};
}

void add_all(kernels::AttentionGradients gradients, InputGradients& inputs) {
  inputs.add(0, std::move(gradients.query));
  inputs.add(1, std::move(gradients.key));
  inputs.add(2, std::move(gradients.value));
  inputs.add(3, std::move(gradients.bias));
}

Array attend(Call& call) {
  kernels::Attended attended = kernels::attention(inputs_of(call), call.into);
  call.saved = std::move(attended.softmax);
  return attended.out;
}

double scale_for(const Tensor& key) { return 1 / std::sqrt(std::max<Index>(1, key.shape()[-1])); }

// The softmax of the logits, and which queries see no key. Those attend evenly, whatever their logits are.
std::pair<Tensor, Tensor> weights_of(const Tensor& scaled_query, const Tensor& key, const Tensor& bias,
                                     const Tensor& mask, const Tensor& positions) {
  constexpr double left_out = -std::numeric_limits<double>::infinity();
  Tensor logits = einsum("...qd,...kd->...qk", scaled_query, key);
  if (bias.defined()) logits += bias;
  if (mask.defined()) logits = where(mask, logits, left_out);
  const Tensor is_open = positions.defined() ? positions >= arange(logits.shape()[-1]) : Tensor{};
  if (is_open.defined()) logits = where(is_open, logits, left_out);
  const Tensor is_blind = max(detail::constant(logits), -1, true) == left_out;
  return {softmax(where(is_open.defined() ? is_blind && is_open : is_blind, 0, logits)), is_blind};
}

using FourGradients = std::array<Tensor, 4>;  // Of the query, the key, the value and the bias

// The kernel never holds the weights, so the rule computes them again. The planner then keeps them to its tiles.
// `in` is the operation's inputs.
FourGradients gradients_of(std::span<const Tensor> in, const Tensor& g, bool with_bias) {
  const Tensor &key = in[1], &value = in[2], &bias = in[3], &mask = in[4], &dropout = in[5];
  const auto dropped = [&](const Tensor& x) { return dropout.defined() ? x * dropout : x; };
  const double scale = scale_for(key);
  const Tensor query = in[0] * scale;
  const auto [weights, is_blind] = weights_of(query, key, bias, mask, in[6]);
  const Tensor d_weights = dropped(einsum("...qe,...ke->...qk", where(is_blind, 0, g), value));
  const Tensor d_logits = weights * (d_weights - sum(weights * d_weights, -1, true));
  return {einsum("...qk,...kd->...qd", d_logits, key) * scale, einsum("...qk,...qd->...kd", d_logits, query),
          einsum("...qk,...qe->...ke", dropped(weights), g), with_bias ? sum_to(d_logits, bias.shape()) : Tensor{}};
}

// An operation has one result, so the four gradients lie end to end in one vector. The heads lie as the inputs' usually
// do.
Tensor heads_swapped(const Tensor& x) { return x.rank() > 2 ? transpose(x, -3, -2) : x; }

Tensor packed(const FourGradients& parts) {
  std::vector<Tensor> flat;
  for (std::size_t i = 0; i < parts.size() && parts[i].defined(); ++i) {
    flat.push_back(reshape(i < 3 ? heads_swapped(parts[i]) : parts[i], {parts[i].size()}));
  }
  return concatenate(flat);
}

FourGradients unpacked(const Tensor& all, std::span<const Tensor> in, bool with_bias) {
  FourGradients parts;
  for (Index i = 0, start = 0; i < (with_bias ? 4 : 3); start += in[i++].size()) {
    Shape shape = in[i].shape();
    if (i < 3 && shape.rank() > 2) std::swap(shape[-3], shape[-2]);
    const Tensor part = reshape(slice(all, 0, start, start + in[i].size()), shape);
    parts[i] = i < 3 ? heads_swapped(part) : part;
  }
  return parts;
}

// `gradients_of` as one operation, whose kernels never hold the weights either. It speeds up a loss on a gradient.
FourGradients fused_gradients_of(std::span<const Tensor> in, const Tensor& g, bool with_bias) {
  const auto forward = [with_bias](Call& call) {
    const kernels::AttentionInputs given = inputs_of(call);
    const kernels::Attended attended = kernels::attention(given, {});
    call.saved = attended.softmax;
    const auto [query, key, value, bias] =
        kernels::attention_backward(given, attended, with_dense_rows(call.inputs[7]),
                                    with_bias ? kernels::zeros(call[3].shape, call[3].dtype) : Array{});
    return packed({query, key, value, bias});
  };
  const auto formula = [with_bias](std::span<const Tensor> x) { return packed(gradients_of(x, x[7], with_bias)); };
  const auto fused = [with_bias](const Array& h, const Call& call, InputGradients& inputs) {
    const FourGradients of = unpacked(kernels::contiguous(h), call.inputs, with_bias);
    Array d_g = kernels::empty(call[7].shape, h.dtype);
    add_all(kernels::attention_second(inputs_of(call), call.saved, with_dense_rows(call.inputs[7]),
                                      {of[0], of[1], of[2], of[3].array_if_defined()}, inputs.take_writable(3), d_g),
            inputs);
    inputs.add(7, std::move(d_g));
  };
  return unpacked(dispatch({.name = "attention'",
                            .shape = {in[0].size() + in[1].size() + in[2].size() + (with_bias ? in[3].size() : 0)},
                            .dtype = g.dtype(),
                            .forward = forward,
                            .rule = detail::rule_of(formula),
                            .fused = fused,
                            .reads = reads::all_inputs},
                           {in[0], in[1], in[2], in[3], in[4], in[5], in[6], g}),
                  in, with_bias);
}

void attention_rule(const Tensor& g, const Call& call, InputGradients& inputs) {
  require(!inputs.wanted(5), no_gradient_for_dropout);
  // The fused form runs whole, so it is not for a bias, a mask or dropout with a value for nearly every logit.
  const auto is_large = [&](const Tensor& x) {
    return x.defined() && x.size() > call.inputs[0].size() + call.inputs[1].size();
  };
  const bool fuses = std::none_of(call.inputs.begin() + 3, call.inputs.end(), is_large);
  const FourGradients gradients = (fuses ? fused_gradients_of : gradients_of)(call.inputs, g, inputs.wanted(3));
  for (std::size_t i = 0; i < gradients.size(); ++i) inputs.add(i, gradients[i]);
}

void attend_backward(const Array& grad, const Call& call, InputGradients& inputs) {
  add_all(kernels::attention_backward(inputs_of(call), {with_dense_rows(call.result), call.saved},
                                      with_dense_rows(grad), inputs.take_writable(3)),
          inputs);
}

}  // namespace

Tensor attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options) {
  detail::require_one_float_type("attention", {&query, &key, &value});
  require(std::min({query.rank(), key.rank(), value.rank()}) >= 2 && query.shape()[-1] == key.shape()[-1] &&
              key.shape()[-2] == value.shape()[-2] && key.shape()[-2] > 0,
          "attention: query {}, key {} and value {} do not fit [..., Q, d], [..., K, d] and [..., K, e] with K > 0",
          query.shape(), key.shape(), value.shape());
  require(!options.bias.defined() || is_float(options.bias.dtype()),
          "attention: the bias is not a float tensor; give a mask as .mask or .key_mask");
  require(!is_tracked(options.dropout), no_gradient_for_dropout);
  if (options.scale) {
    require(std::isfinite(*options.scale), "attention: the scale must be finite, but is {}", *options.scale);
    query *= *options.scale / scale_for(key);
  }
  Shape leading;
  for (const Tensor* x : {&query, &key, &value})
    leading = broadcast_shapes("attention", leading, x->shape().before(-2));
  for (Tensor* x : {&query, &key, &value}) *x = broadcast_to(*x, leading + x->shape().from(-2));
  const Shape logits = leading + Shape{query.shape()[-2], key.shape()[-2]};
  const DType dtype = query.dtype();
  const Tensor bias = per_key("bias", options.bias, logits, dtype);
  const Tensor mask = per_key("mask", visible_keys(options, logits, dtype), logits, dtype);
  const Tensor dropout = per_key("dropout", options.dropout, logits, dtype);
  const Tensor positions = options.causal ? unsqueeze(arange(logits[-2]), 1) : Tensor{};
  // The kernel rearranges the keys and the values for many queries, and wants them in the first-level cache. For a lone
  // query or a very wide head, the plain products are faster, and their logits are no larger than their factors.
  if (!mask.defined() && !dropout.defined() && logits[-1] > 64 &&
      (logits[-2] == 1 || key.shape()[-1] >= std::max<Index>(192, logits[-1] / 4))) {
    return matmul(weights_of(query * scale_for(key), key, bias, {}, positions).first, value);
  }
  // Heads are usually merged next, which then needs no copy.
  Axes order = in_sequence(logits.rank());
  if (order.rank() > 2) std::swap(order[-3], order[-2]);
  return dispatch({.name = "attention",
                   .shape = logits.before(-1) + value.shape().from(-1),
                   .dtype = dtype,
                   .forward = attend,
                   .rule = attention_rule,
                   .fused = attend_backward,
                   .tiling = {.axes = "...qD,...KD,...KE,...qK->...qE", .summed_length = logits[-1], .order = order}},
                  {query, key, value, bias, mask, dropout, positions});
}

}  // namespace pairgrad
