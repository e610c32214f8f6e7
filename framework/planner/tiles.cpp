#include "tiles.hpp"

#include <cmath>
#include <numeric>

namespace pairgrad::planner {

Index Tiles::count() const {
  Index count = 1;
  for (int axis = 0; axis < cells.rank(); ++axis) count *= along(axis);
  return count;
}

bool Tiles::divide(const Placement& placement) const {
  for (int axis = 0; axis < cells.rank(); ++axis) {
    if (placement[axis] == absent && along(axis) > 1) return false;
  }
  return true;
}

Index Tiles::first_sharing(Index tile, const Placement& placement) const {
  Index step = 1;
  for (int axis = cells.rank() - 1; axis >= 0; step *= along(axis--)) {
    if (placement[axis] == absent) tile -= tile / step % along(axis) * step;
  }
  return tile;
}

void Tiles::widen(double factor, const Placement& placement) {
  for (int axis = cells.rank() - 1; axis >= 0 && factor > 1; --axis) {
    if (placement[axis] != absent) continue;
    const double wanted = factor * static_cast<double>(extent[axis]);
    extent[axis] = std::llround(std::min(wanted, static_cast<double>(cells[axis])));
    factor = wanted / static_cast<double>(cells[axis]);
  }
}

void Tiles::even_out(Index shares) {
  for (int axis = 0; axis < cells.rank(); ++axis) {
    if (along(axis) == 1) continue;
    const Index multiple = shares / std::gcd(shares, count() / along(axis));
    extent[axis] = divide_up(cells[axis], divide_up(along(axis), multiple) * multiple);
    shares = 1;
  }
}

Tile::Tile(const Tiles& tiles, Index number) : cells_(tiles.cells), start_(tiles.extent), extent_(tiles.extent) {
  for (int axis = cells_.rank() - 1; axis >= 0; number /= tiles.along(axis--)) {
    start_[axis] *= number % tiles.along(axis);
    extent_[axis] = std::min(extent_[axis], cells_[axis] - start_[axis]);
  }
}

Shape Tile::shape_of(Shape whole, const Placement& placement) const {
  for (int axis = 0; axis < cells_.rank(); ++axis) {
    if (const int own = placement[axis]; own != absent) whole[own] = whole[own] / cells_[axis] * extent_[axis];
  }
  return whole;
}

kernels::Array Tile::part_of(const kernels::Array& whole, const Placement& placement) const {
  kernels::Array part = whole;
  for (int axis = 0; axis < cells_.rank(); ++axis) {
    if (placement[axis] == absent || extent_[axis] == cells_[axis]) continue;
    const Index scale = whole.shape[placement[axis]] / cells_[axis];
    part = kernels::slice(part, placement[axis], start_[axis] * scale, extent_[axis] * scale);
  }
  return part;
}

}  // namespace pairgrad::planner
