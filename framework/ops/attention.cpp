#include "pairgrad/framework/ops/attention.hpp"

#include "pairgrad/framework/context.hpp"
#include "pairgrad/framework/kernels/attention.hpp"
#include "pairgrad/framework/ops/masks.hpp"
#include "pairgrad/framework/ops/shapes.hpp"
#include "pairgrad/framework/ops/types.hpp"
#include "pairgrad/framework/record.hpp"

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
  require(broadcasts_to(x.shape(), logits), "attention: the {} {} does not broadcast to the logits {}", name, x.shape(),
          logits);
  return broadcast_to(cast(x, dtype), broadcast_shapes("attention", x.shape(), logits.from(-1)));
}

// The result is small for what it costs, so a `lean` function keeps it instead of computing it again.
kernels::Attended attend_or_recall(const kernels::AttentionInputs& in) {
  Memo* memo = context().memo;
  if (memo && memo->replaying) {
    require(!memo->arrays.empty(), "lean: the function called attention more often in its second run");
    kernels::Attended kept{std::move(memo->arrays[0]), std::move(memo->arrays[1])};
    memo->arrays.erase(memo->arrays.begin(), memo->arrays.begin() + 2);
    return kept;
  }
  kernels::Attended result = kernels::attention(in);
  if (memo) memo->arrays.insert(memo->arrays.end(), {result.out, result.softmax});
  return result;
}

}  // namespace

Tensor attention(Tensor query, Tensor key, Tensor value, const Tensor& bias, const Tensor& mask,
                 const Tensor& dropout) {
  detail::require_one_float_type("attention", {&query, &key, &value});
  require(std::min({query.rank(), key.rank(), value.rank()}) >= 2 && query.shape()[-1] == key.shape()[-1] &&
              key.shape()[-2] == value.shape()[-2] && key.shape()[-2] > 0,
          "attention: query {}, key {} and value {} do not fit [..., Q, d], [..., K, d] and [..., K, e] with K > 0",
          query.shape(), key.shape(), value.shape());
  require(!bias.defined() || is_float(bias.dtype()),
          "attention: the bias is not a float tensor; a mask comes after it, as in attention(q, k, v, {{}}, mask)");
  require(!is_tracked(dropout), "attention: the dropout factors get no gradient; pass them through stop_gradient");
  Shape leading;
  for (const Tensor* x : {&query, &key, &value})
    leading = broadcast_shapes("attention", leading, x->shape().before(-2));
  for (Tensor* x : {&query, &key, &value}) *x = broadcast_to(*x, leading + x->shape().from(-2));
  const Shape logits = leading + Shape{query.shape()[-2], key.shape()[-2]};
  const DType dtype = query.dtype();
  const Tensor added = per_key("bias", bias, logits, dtype);

  const kernels::AttentionInputs in{
      with_dense_rows(query),
      with_dense_rows(key),
      with_dense_rows(value),
      with_dense_rows(added),
      with_dense_rows(per_key("mask", checked_mask("attention", mask, logits, dtype), logits, dtype)),
      with_dense_rows(per_key("dropout", dropout, logits, dtype))};
  const kernels::Attended forward = attend_or_recall(in);
  return record("attention", forward.out, {query, key, value, added}, [in, forward](const Tensor& grad, auto& inputs) {
    Array bias_total = inputs.take(3);
    if (inputs.wanted(3) && !kernels::is_writable(bias_total)) {
      if (bias_total.defined()) inputs.add(3, std::move(bias_total));
      bias_total = kernels::zeros(in.bias.shape, in.bias.dtype);
    }
    auto gradients = kernels::attention_backward(in, forward, with_dense_rows(grad), std::move(bias_total));
    inputs.add(0, std::move(gradients.query));
    inputs.add(1, std::move(gradients.key));
    inputs.add(2, std::move(gradients.value));
    inputs.add(3, std::move(gradients.bias));
  });
}

}  // namespace pairgrad
