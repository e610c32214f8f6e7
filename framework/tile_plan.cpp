#include "pairgrad/framework/tile_plan.hpp"

#include "pairgrad/framework/kernels/threads.hpp"

namespace pairgrad {
namespace {

// Small enough for a few intermediate results to share a second-level cache, and large enough to hide the tape.
constexpr Index elements_per_tile = 24576;
constexpr Index most_rows_per_tile = 512;
// Fewer than this, in all, and packing a weight matrix for each tile would cost more than using it.
constexpr Index fewest_vectors_per_tile = 96;

Index preferred_rows(const Shape& row) {
  if (context().tiling.rows > 0) return context().tiling.rows;
  const Index vectors = row.rank() == 0 ? 1 : std::max<Index>(1, row.before(-1).elements());
  return std::clamp(elements_per_tile / std::max<Index>(1, row.elements()), divide_up(fewest_vectors_per_tile, vectors),
                    most_rows_per_tile);
}

}  // namespace

TilePlan::TilePlan(std::span<const Tensor> inputs, const Shape& leading)
    : leading_(leading),
      rows_per_group_(leading.elements()),
      rows_per_tile_(preferred_rows(inputs[0].shape().from(leading.rank()))) {
  // Leading axes that do not step evenly through memory become groups, which spares a copy of the whole input.
  for (int split = 0; split < leading.rank() && leading.from(split).elements() >= 2 * rows_per_tile_; ++split) {
    const Shape rows = leading.before(split) + Shape{leading.from(split).elements()};
    const auto is_view = [&](const Tensor& x) {
      return !x.defined() || kernels::reshaped_view(x, rows + x.shape().from(leading.rank()));
    };
    if (!std::all_of(inputs.begin(), inputs.end(), is_view)) continue;
    groups_ = rows.before(-1);
    rows_per_group_ = rows[-1];
    break;
  }
  const Index shares = kernels::free_threads();
  tiles_per_group_ = std::max<Index>(1, divide_up(rows_per_group_, rows_per_tile_));
  if (context().tiling.rows == 0 && tiles_per_group_ > 1) {  // Evened out over the threads
    rows_per_tile_ = divide_up(rows_per_group_, divide_up(tiles_per_group_, shares) * shares);
    tiles_per_group_ = divide_up(rows_per_group_, rows_per_tile_);
  }

  // Each thread's share is cut into ever smaller chunks, so that the threads finish together even if one is held up.
  const Index tiles = groups_.elements() * tiles_per_group_;
  for (Index share = 0, start = 0; share < shares; ++share) {
    for (const Index end = divide_up(tiles * (share + 1), shares); start < end;
         start += divide_up(end - start, shares == 1 ? 1 : 2)) {
      chunk_starts_.push_back(start);
      chunk_shares_.push_back(share);
    }
  }
  chunk_starts_.push_back(tiles);
}

Index TilePlan::rows_in(Index tile) const {
  return std::min(rows_per_tile_, rows_per_group_ - tile % tiles_per_group_ * rows_per_tile_);
}

kernels::Array TilePlan::grouped(const kernels::Array& x) const {
  return kernels::reshape(x, groups_ + Shape{rows_per_group_} + x.shape.from(leading_.rank()));
}

kernels::Array TilePlan::ungrouped(const kernels::Array& x) const {
  return kernels::reshape(x, leading_ + x.shape.from(groups_.rank() + 1));
}

kernels::Array TilePlan::tile_of(const kernels::Array& grouped, Index tile) const {
  const Shape group = unravel(tile / tiles_per_group_, groups_);
  kernels::Array view = kernels::slice(grouped, group.rank(), tile % tiles_per_group_ * rows_per_tile_, rows_in(tile));
  for (int axis = 0; axis < group.rank(); ++axis) view = kernels::slice(view, axis, group[axis], 1);
  return {view.memory, view.shape.from(group.rank()), view.strides.from(group.rank()), view.dtype};
}

}  // namespace pairgrad
