#pragma once

#include <optional>

#include "arguments.hpp"

namespace pairgrad {

/// Optional, and given by name: `{.bias = b, .key_mask = m}`. A mask is 1 to keep and 0 to leave out.
struct AttentionOptions {
  struct GiveTheseByName {
  } by_name{};
  Tensor bias{};        ///< [..., H, Q, K], where any size may be 1
  Tensor mask{};        ///< Likewise
  Tensor key_mask{};    ///< [..., K], for all heads and queries
  Tensor dropout{};     ///< As the bias. It comes from `dropout_mask`, and multiplies the weights after the softmax.
  bool causal = false;  ///< Query i sees keys 0 to i, and the others take no work.
  std::optional<double> scale{};  ///< In place of 1 / sqrt(d)
};

/// softmax(query · key / sqrt(d) + bias) · value, without ever holding all the logits.
///
/// query [..., H, Q, d], key [..., H, K, d], value [..., H, K, e] -> [..., H, Q, e]. The leading axes broadcast, and
/// there need be no heads. A query whose keys are all masked, or biased by minus infinity, attends uniformly:
/// to all keys, or under `causal` to those up to its own.
Tensor attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options = {});

}  // namespace pairgrad
