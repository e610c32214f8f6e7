#pragma once

#include "pairgrad/framework/tensor.hpp"

namespace pairgrad {

/// softmax(query · key / sqrt(d) + bias) · value, without ever holding all the logits.
///
/// query [..., Q, d], key [..., K, d], value [..., K, e] -> [..., Q, e]; the leading axes, heads among them, broadcast.
/// The rest are optional and broadcast to [..., Q, K]. Where `mask` is 0 the logit is replaced by -1e9, so a fully
/// masked row attends uniformly. `dropout`, from `dropout_mask`, multiplies the weights after the softmax.
Tensor attention(Tensor query, Tensor key, Tensor value, const Tensor& bias = {}, const Tensor& mask = {},
                 const Tensor& dropout = {});

}  // namespace pairgrad
