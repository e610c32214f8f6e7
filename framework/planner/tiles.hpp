#pragma once

#include "../autodiff/tensor.hpp"

namespace pairgrad::planner {

/// For each axis that a region cuts, the tensor's axis that goes with it, or `absent`.
using Placement = std::array<int, 6>;
constexpr int absent = -1;

/// The axes that a region cuts form a grid of cells, such as the [N, N] pairs, and a tile is a box of cells. A tensor's
/// axis may be a multiple of the grid's, as after a reshape.
struct Tiles {
  Shape cells;   ///< Empty for a region that runs whole
  Shape extent;  ///< Of a tile; the last along an axis may be smaller

  Index along(int axis) const { return divide_up(cells[axis], extent[axis]); }
  Index count() const;
  /// Whether no two tiles share a part of a tensor with this placement.
  bool divide(const Placement& placement) const;
  /// The first tile that has the same part of such a tensor.
  Index first_sharing(Index tile, const Placement& placement) const;

  /// Enlarges the tile `factor` times along the axes that `placement` lacks, the last ones first.
  void widen(double factor, const Placement& placement);
  /// Makes the tiles nearly equal, and their number a multiple of `shares` if one axis allows it.
  void even_out(Index shares);
};

/// One tile, which finds its part of any tensor from that tensor's placement.
class Tile {
 public:
  Tile(const Tiles& tiles, Index number);

  Shape shape_of(Shape whole, const Placement& placement) const;
  /// A view.
  kernels::Array part_of(const kernels::Array& whole, const Placement& placement) const;

 private:
  const Shape& cells_;
  Shape start_;
  Shape extent_;
};

}  // namespace pairgrad::planner
