#pragma once

#include <span>
#include <vector>

#include "pairgrad/framework/context.hpp"

namespace pairgrad {

/// How the rows of `tiled`'s inputs fall into tiles, and the tiles into the chunks that threads claim.
/// It depends on shapes, layouts and the thread count alone, so that gradients are always summed in the same order.
class TilePlan {
 public:
  TilePlan(std::span<const Tensor> inputs, const Shape& leading);

  Index chunks() const { return std::ssize(chunk_starts_) - 1; }
  Index first_tile(Index chunk) const { return chunk_starts_[chunk]; }
  Index end_tile(Index chunk) const { return chunk_starts_[chunk + 1]; }
  Index rows_in(Index tile) const;
  /// Each thread starts on a share, which is a run of chunks.
  Index shares() const { return chunk_shares_.back() + 1; }
  Index share_of(Index chunk) const { return chunk_shares_[chunk]; }

  /// [leading..., rest...] as [groups..., rows, rest...], and back. No tile straddles two groups.
  kernels::Array grouped(const kernels::Array& x) const;
  kernels::Array ungrouped(const kernels::Array& x) const;
  /// A view [rows, rest...] of a grouped array.
  kernels::Array tile_of(const kernels::Array& grouped, Index tile) const;

  const Shape& leading() const { return leading_; }

 private:
  Shape leading_;
  Shape groups_;
  Index rows_per_group_;
  Index rows_per_tile_;
  Index tiles_per_group_;
  std::vector<Index> chunk_starts_;
  std::vector<Index> chunk_shares_;
};

}  // namespace pairgrad
