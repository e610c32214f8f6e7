#include "execution.hpp"

#include <cmath>

namespace pairgrad::planner {

using kernels::Array;

bool is_broadcast(const Array& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides[axis] == 0 && x.shape[axis] > 1) return true;
  }
  return false;
}

Array dense(const Array& x) {
  const bool has_rows = x.rank() > 0 && x.strides[-1] == 1;
  const bool usable =
      is_broadcast(x) || (has_rows && kernels::is_contiguous(kernels::permute(x, kernels::memory_order(x))));
  return usable ? x : kernels::contiguous(x);
}

Tensor ready_to_cut(const Tensor& x, const Placement& placement, const Tiles& tiles) {
  bool scattered = false;  // A tile would take runs shorter than a cache line.
  for (int axis = 0; axis < tiles.cells.rank(); ++axis) {
    const int own = placement[axis];
    scattered = scattered || (own != absent && x.array().strides[own] == 1 && tiles.along(axis) > 1 &&
                              x.shape()[own] / tiles.along(axis) < 16);
  }
  return (scattered || !tiles.divide(placement)) && !kernels::is_contiguous(x) ? dense(x) : x.array();
}

Execution::Execution(Region planned, bool recorded)
    : region(std::move(planned)),
      wholes(items.size()),
      readers(items.size()),
      read_by_rules(region.read_by_rules()),
      states(recorded ? tiles.count() : 0) {
  for (const bool kept : {false, true}) needed[kept] = recorded ? region.needed(kept) : std::vector<bool>(items.size());
  for (Index i = 0; i < size(); ++i) {
    for (const Index input : items[i].inputs) {
      if (input != absent) readers[input].push_back(i);
    }
  }
}

// The kept tiles are spread evenly, so that each thread has its share of replays.
bool Execution::is_kept(Index tile) const {
  const auto kept_before = [&](Index end) { return std::floor(static_cast<double>(end) * region.kept_share); };
  return kept_before(tile + 1) > kept_before(tile);
}

Tensor Execution::part_of_whole(Index item, const Tile& tile) const {
  const Region::Item& it = items[item];
  if (tile.shape_of(it.shape, it.placement) == it.shape && kernels::is_contiguous(wholes[item])) return wholes[item];
  Array part = tile.part_of(wholes[item], it.placement);
  if (part.strides[-1] != 1 || readers[item].size() > 1) part = dense(part);
  Observer::tell(&Observer::finished, copying, false, Tensor{});
  return part;
}

std::vector<Tensor> Execution::arguments(const Region::Item& item, const TileState& state) const {
  std::vector<Tensor> tensors(item.inputs.size());
  for (std::size_t k = 0; k < tensors.size(); ++k) {
    if (item.inputs[k] != absent) tensors[k] = state.values[item.inputs[k]];
  }
  return tensors;
}

void Execution::compute_part(Index item, const Tile& tile, TileState& state, const std::vector<bool>& keep,
                             Array into) const {
  const Region::Item& it = items[item];
  const Operation& operation = it.step->operation;
  const std::vector<Tensor> inputs = arguments(it, state);
  const Shape shape = tile.shape_of(it.shape, it.placement);
  const bool works_in_place = operation.tiling.axes == element_wise && operation.tiling.order.rank() == 0;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const Index input = it.inputs[k];
    if (input == absent || keep[input] || readers[input].back() != item) continue;
    state.values[input] = {};
    const Array& spent = inputs[k];
    if (!into.defined() && works_in_place && spent.shape == shape && spent.dtype == it.dtype &&
        inputs[k].shared_value().use_count() == 1 && kernels::is_writable(spent)) {
      into = spent;
    }
  }
  Call call{inputs, shape, std::move(into)};
  state.values[item] = detail::run_forward(operation, call);
  state.saved[item] = std::move(call.saved);
}

PartialSums::key_type Execution::key_of(Index item, Index tile) const {
  return {item, tiles.first_sharing(tile, items[item].placement)};
}

Array Execution::assembled(Index item, PartialSums& sums) const {
  const Region::Item& it = items[item];
  Array whole;
  for (auto sum = sums.lower_bound({item, 0}); sum != sums.end() && sum->first.first == item; sum = sums.erase(sum)) {
    if (!sum->second.defined()) continue;
    if (sum->second.shape() == it.shape) return std::move(sum->second).release();
    if (!whole.defined()) whole = kernels::zeros(it.shape, it.dtype);
    kernels::copy(sum->second, Tile(tiles, sum->first.second).part_of(whole, it.placement));
  }
  return whole.defined() ? whole : kernels::zeros(it.shape, it.dtype);
}

}  // namespace pairgrad::planner
