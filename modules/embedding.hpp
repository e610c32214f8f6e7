#pragma once

#include "../framework/nn/module.hpp"
#include "../framework/ops.hpp"
#include "initial.hpp"

namespace pairgrad {

/// int64 indices [...] -> [..., channels]
struct Embedding {
  Parameter embeddings;  ///< [count, channels]

  Embedding(Index count, Index channels, Rng& rng)
      : embeddings(randn({positive("Embedding", "count", count), positive("Embedding", "channels", channels)}, rng)) {}

  void visit(Visitor& v) { v("embeddings", embeddings); }

  Tensor operator()(const Input& indices) const { return gather(embeddings, indices); }
};

}  // namespace pairgrad
