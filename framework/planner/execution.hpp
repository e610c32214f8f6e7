#pragma once

#include "region.hpp"
#include "sharing.hpp"

namespace pairgrad::planner {

/// The name under which a profile shows the time spent gathering and scattering tiles.
constexpr std::string_view copying = "copying tiles";

/// One tile's part of each item of a region, and what each operation saved for its fused rule.
struct TileState {
  std::vector<Tensor> values;
  std::vector<Tensor> saved;
};

/// A region while it runs: what its forward pass leaves for its backward pass, and the steps that both take.
struct Execution {
  Execution(Region planned, bool recorded);

  Region region;
  const std::vector<Region::Item>& items = region.items;
  const Tiles& tiles = region.tiles;
  std::vector<Tensor> wholes;  ///< What the tiles read and write; after the forward pass, only what backward needs
  std::vector<Axes> orders;    ///< How those lay in memory, which their gradients follow
  std::vector<std::vector<Index>> readers;  ///< The items that each is an input of, in order
  std::vector<bool> read_by_rules;
  std::array<std::vector<bool>, 2> needed;  ///< By the backward pass of a replayed tile, and of a kept one
  std::vector<TileState> states;            ///< Of each tile, between the passes

  Index size() const { return std::ssize(items); }
  bool is_product(Index item) const { return items[item].step && items[item].step->is_product(); }
  /// Whether a tile's inner results are kept for the backward pass, or else computed again in it.
  bool is_kept(Index tile) const;
  Tensor part_of_whole(Index item, const Tile& tile) const;
  std::vector<Tensor> arguments(const Region::Item& item, const TileState& state) const;
  /// Runs an item's operation on a tile. It lets go of the inputs that nothing else will read, unless they are marked
  /// in `keep`, and may write over one of them.
  void compute_part(Index item, const Tile& tile, TileState& state, const std::vector<bool>& keep,
                    kernels::Array into = {}) const;

  /// Where a tile adds its share of an item that several tiles contribute to; and that item, from all the shares.
  PartialSums::key_type key_of(Index item, Index tile) const;
  kernels::Array assembled(Index item, PartialSums& sums) const;
};

/// `x`, or a copy of it if it has gaps or its last axis is not the densest.
kernels::Array dense(const kernels::Array& x);
/// `x`, or a row-major copy of it if that costs less than gathering each tile's part would.
Tensor ready_to_cut(const Tensor& x, const Placement& placement, const Tiles& tiles);
bool is_broadcast(const kernels::Array& x);

/// The backward pass of a region. `outputs` and `inputs` are the items that its node on the tape lists.
void run_backward(Execution& execution, std::span<const Index> outputs, std::span<Tensor> grads,
                  std::span<const Index> inputs, InputGradients& to);

/// The whole gradient of an item that is an input or an output of the region.
struct WholeGradient {
  /// Where a tile starts the sum for its part of it.
  enum class Start {
    nothing,      ///< From nothing. If there is a `total`, the tile's sum is copied there.
    in_so_far,    ///< In its part of `so_far`, which nothing else holds
    from_so_far,  ///< From its part of `so_far`, which others hold, so kernels leave it unchanged
    in_total,     ///< From nothing, but a kernel may write straight into its part of `total`
    in_partial,   ///< In the running sum of the tiles before it, which all have the same part, as of a weight
  };

  bool reached = false;  ///< Some gradient flows to this item.
  Start start = Start::nothing;
  kernels::Array so_far{};  ///< What the tape had added up before the region
  kernels::Array total{};   ///< For an input of which each tile has its own part, where the new sum goes
  bool is_lent = false;     ///< For an output: an input's `total` takes over the memory of `so_far`, tile by tile.
};

// A matrix product is busy with arithmetic, and leaves the memory idle. These tell it what the operations after it will
// read or write, up to the next product, so that it fetches that into the cache as it goes.
void prefetch_forward(const Execution& execution, Index product, Index tile);
/// `fetched` marks the items whose values this tile has asked for already.
void prefetch_backward(const Execution& execution, Index product, Index tile, bool next_follows, const TileState& state,
                       std::span<const WholeGradient> gradients, std::vector<bool>& fetched);

}  // namespace pairgrad::planner
