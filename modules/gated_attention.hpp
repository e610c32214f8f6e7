#pragma once

#include "../framework/nn/module.hpp"
#include "../framework/nn/rng.hpp"
#include "../framework/ops/attention.hpp"

namespace pairgrad {

struct GatedAttentionOptions {
  Index query_channels = 0;
  Index memory_channels = query_channels;
  Index key_channels = query_channels;  ///< The total over the heads
  Index value_channels = key_channels;  ///< Likewise
  Index output_channels = query_channels;
  Index heads = 4;
  bool gating = true;
  bool zero_init = true;
  bool bias = true;  ///< Of the gate and the output
  bool query_bias = false;
};

/// The attention inside AlphaFold's algorithms 7, 8, 13 and 14.
struct GatedAttention {
  Parameter query_w, key_w, value_w;  ///< [in, H, d]
  Parameter query_b;                  ///< [H, d], or absent
  Parameter gating_w, gating_b;       ///< [in, H, d] and [H, d], or absent
  Parameter output_w, output_b;       ///< [H, d, out] and [out], or absent

  GatedAttention(const GatedAttentionOptions& options, Rng& rng);
  void visit(Visitor& v);

  /// query [..., Q, query_channels] and memory [..., K, memory_channels], by default the query itself
  /// -> [..., Q, output_channels].
  Tensor operator()(const Input& query, const Tensor& memory = {}, const AttentionOptions& options = {}) const;
  template <class = void>  // So that `{}` alone is an omitted memory
  Tensor operator()(const Input& query, const AttentionOptions& options) const {
    return (*this)(query, Tensor{}, options);
  }
};

/// The channels of one head. Throws, naming the module and the option, unless the heads divide `channels`.
Index channels_per_head(std::string_view module, std::string_view option, Index channels, Index heads);

}  // namespace pairgrad
