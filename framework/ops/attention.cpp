#include "attention.hpp"

#include <cmath>

#include "../kernels/attention.hpp"
#include "arithmetic.hpp"
#include "definition.hpp"
#include "einsum.hpp"
#include "masks.hpp"
#include "reductions.hpp"
#include "shapes.hpp"
#include "types.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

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

kernels::AttentionInputs inputs_of(const Call& call) {
  const auto input = [&](std::size_t i) { return with_dense_rows(call.inputs[i]); };
  return {input(0), input(1), input(2), input(3), input(4), input(5)};
}

Array attend(Call& call) {
  kernels::Attended attended = kernels::attention(inputs_of(call), call.into);
  call.saved = std::move(attended.softmax);
  return attended.out;
}

// The kernel never holds the weights, so the rule computes them again. The planner then keeps them to its tiles.
void attention_rule(const Tensor& g, const Call& call, InputGradients& inputs) {
  const Tensor &key = call.inputs[1], &value = call.inputs[2];
  const Tensor &bias = call.inputs[3], &mask = call.inputs[4], &dropout = call.inputs[5];
  const auto dropped = [&](const Tensor& x) { return dropout.defined() ? x * dropout : x; };
  constexpr double left_out = -std::numeric_limits<double>::infinity();
  const double scale = 1 / std::sqrt(std::max<Index>(1, key.shape()[-1]));
  const Tensor query = call.inputs[0] * scale;

  Tensor logits = einsum("...qd,...kd->...qk", query, key);
  if (bias.defined()) logits += bias;
  if (mask.defined()) logits = where(mask, logits, left_out);
  // A query that sees no key attends evenly, whatever its logits are.
  const Tensor is_blind = max(detail::constant(logits), -1, true) == left_out;
  const Tensor weights = softmax(where(is_blind, 0, logits));
  if (inputs.wanted(2)) inputs.add(2, einsum("...qk,...qe->...ke", dropped(weights), g));

  const Tensor g_seeing = where(is_blind, 0, g);
  const Tensor d_weights = dropped(einsum("...qe,...ke->...qk", g_seeing, value));
  const Tensor d_logits = weights * (d_weights - sum(g_seeing * call.result, -1, true));
  if (inputs.wanted(0)) inputs.add(0, einsum("...qk,...kd->...qd", d_logits, key) * scale);
  if (inputs.wanted(1)) inputs.add(1, einsum("...qk,...qd->...kd", d_logits, query));
  if (inputs.wanted(3)) inputs.add(3, sum_to(d_logits, inputs.shape(3)));
  if (inputs.wanted(5)) inputs.add(5, sum_to(weights * einsum("...qe,...ke->...qk", g, value), inputs.shape(5)));
}

void attend_backward(const Array& grad, const Call& call, InputGradients& inputs) {
  auto gradients = kernels::attention_backward(inputs_of(call), {with_dense_rows(call.result), call.saved},
                                               with_dense_rows(grad), inputs.take_writable(3));
  inputs.add(0, std::move(gradients.query));
  inputs.add(1, std::move(gradients.key));
  inputs.add(2, std::move(gradients.value));
  inputs.add(3, std::move(gradients.bias));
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
  require(!is_tracked(options.dropout),
          "attention: the dropout factors get no gradient; pass them through stop_gradient");
  Shape leading;
  for (const Tensor* x : {&query, &key, &value})
    leading = broadcast_shapes("attention", leading, x->shape().before(-2));
  for (Tensor* x : {&query, &key, &value}) *x = broadcast_to(*x, leading + x->shape().from(-2));
  const Shape logits = leading + Shape{query.shape()[-2], key.shape()[-2]};
  const DType dtype = query.dtype();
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
                  {query, key, value, per_key("bias", options.bias, logits, dtype),
                   per_key("mask", visible_keys(options, logits, dtype), logits, dtype),
                   per_key("dropout", options.dropout, logits, dtype)});
}

}  // namespace pairgrad
