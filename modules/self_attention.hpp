#pragma once

#include "dropout.hpp"
#include "linear.hpp"

namespace pairgrad {

/// A number of heads that knows whether the program gave it. The shapes of the weights do not show the number, so
/// `import_pytorch` will not trust the default.
struct Heads {
  Heads() = default;
  Heads(Index chosen) : count(chosen), is_stated(true) {}
  operator Index() const { return count; }

  Index count = 4;
  bool is_stated = false;
};

struct SelfAttentionOptions {
  Index channels = 0;
  Heads heads{};
  bool gating = true;
  bool causal = false;   ///< Each position attends only to itself and those before it.
  double dropout = 0.1;  ///< On the attention weights
};

/// The textbook multi-head attention over word vectors, with an optional gate on the heads' output.
struct SelfAttention {
  SelfAttentionOptions options;
  Linear query, key, value, fc;
  std::optional<Linear> gate;
  Dropout weight_dropout;

  SelfAttention(const SelfAttentionOptions& chosen, Rng& rng);
  void visit(Visitor& v);

  /// input [..., T, channels] and a mask [..., T], 0 at padding -> the same shape. Dropout acts if there is an `rng`.
  Tensor operator()(const Input& input, const Tensor& mask = {}, Rng* rng = nullptr) const;
};

}  // namespace pairgrad

template <>
struct fmt::formatter<pairgrad::Heads> : fmt::formatter<pairgrad::Index> {};
