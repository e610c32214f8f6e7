#pragma once

#include "../autodiff/observer.hpp"
#include "deferred.hpp"
#include "tiles.hpp"
#include "tiling.hpp"

namespace pairgrad::planner {

/// Operations that run together, one tile at a time, and make one node of the tape.
struct Region {
  /// One of its inputs, or the result of one of its operations.
  struct Item {
    Shape shape;
    DType dtype;
    Placement placement;
    Index slot = untracked;
    Tensor whole{};                  ///< An input, or a result that is stored
    std::shared_ptr<Step> step{};    ///< Null for an input
    std::vector<Index> inputs{};     ///< Earlier items, or `absent` for an omitted argument
    std::vector<Index> gradients{};  ///< The items that get the inputs' gradients, or `untracked`; empty if all are
    std::string left_out{};          ///< For an input that was waiting too, its operation and why that did not join
    bool costly = false;             ///< Always kept for the backward pass, if that needs it
  };

  std::vector<Item> items;
  Tiles tiles;
  double kept_share = 1;  ///< Of the tiles, whose other results are kept for the backward pass instead of replayed
  Index held_bytes = 0;   ///< What the tape will hold for it

  bool is_cut() const { return tiles.cells.rank() > 0; }
  /// Whether the backward pass of a tile, kept or replayed, would find the item without computing it.
  bool has_at_hand(Index item, bool kept) const;
  /// For each item, whether a gradient rule reads it; and whether that pass needs it, for a rule or to compute another.
  std::vector<bool> read_by_rules() const;
  std::vector<bool> needed(bool kept) const;
};

/// An Observer that is also shown each region, just before it runs.
class PlanObserver : public Observer {
 public:
  virtual void planned(const Region& region) = 0;
};

/// The regions that compute the targets, in order. With `store_held`, they also store what the program still holds and
/// would be costly to compute again.
std::vector<Region> plan(std::span<const Tensor> targets, const Tiling& tiling, bool store_held);

/// Sets how much of each region is kept, so that the tape's memory stays within `bytes` if it can.
void share_budget(std::vector<Region>& regions, Index bytes);

/// Computes its stored results, and adds it to the recording, if there is one.
void run(Region region, Recording* recording);

}  // namespace pairgrad::planner
