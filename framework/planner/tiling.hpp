#pragma once

#include "../autodiff/context.hpp"

namespace pairgrad {

/// How the planner cuts and keeps the work.
struct Tiling {
  Index rows = 0;  ///< Rows in a tile, which then apply to tensors of any size; 0 suits the tiles to the cache
  Index lean_above_bytes = Index{512} << 20;  ///< A tape keeps results that it could recompute only up to this total.
};

/// Changes how this thread's operations are planned while it lives: `TilingScope scope({.rows = 7})`.
class TilingScope {
 public:
  explicit TilingScope(Tiling tiling);

 private:
  Override<std::shared_ptr<const Scheduler>> planner_;
};

/// How much of `lean_above_bytes` the results that this recording keeps have used up.
Index held_bytes(const Recording& recording);

}  // namespace pairgrad
