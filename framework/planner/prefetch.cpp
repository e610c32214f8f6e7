// What a product fetches into the cache for the operations after it. This changes the speed, and never a result.
#include "../kernels/lookahead.hpp"
#include "execution.hpp"

namespace pairgrad::planner {
namespace {

// What all tiles share, such as a weight, is in the cache already.
void fetch_part(const Execution& run, const kernels::Array& whole, Index item, Index tile) {
  const Placement& placement = run.items[item].placement;
  if (whole.defined() && tile < run.tiles.count() && run.tiles.divide(placement)) {
    kernels::lookahead().add(Tile(run.tiles, tile).part_of(whole, placement));
  }
}

}  // namespace

// After the region's last item, the walk wraps round to the first item of the next tile.
void prefetch_forward(const Execution& execution, Index product, Index tile) {
  kernels::lookahead().clear();
  const Index count = execution.size();
  for (Index next = product + 1; !execution.is_product(next % count); ++next) {
    fetch_part(execution, execution.wholes[next % count].array_if_defined(), next % count, tile + next / count);
  }
}

void prefetch_backward(const Execution& execution, Index product, Index tile, bool next_follows, const TileState& state,
                       std::span<const WholeGradient> gradients, std::vector<bool>& fetched) {
  kernels::lookahead().clear();
  // The tensors that an item's rule reads, in this tile or the next.
  const auto fetch_reads = [&](Index i, const TileState& values_of, Index of_tile) {
    const auto fetch_value = [&](Index item) {
      if (item == absent || (of_tile == tile && fetched[item])) return;
      if (of_tile == tile) fetched[item] = true;
      if (execution.wholes[item].defined()) return fetch_part(execution, execution.wholes[item], item, of_tile);
      kernels::lookahead().add(values_of.values[item].array_if_defined());
    };
    const Region::Item& item = execution.items[i];
    if (item.gradients.empty()) return;
    const Reads& reads = item.step->operation.reads;
    for (std::size_t k = 0; k < item.inputs.size(); ++k) fetch_value(reads.input(k) ? item.inputs[k] : absent);
    fetch_value(reads.result ? i : absent);
  };

  Index i = product;
  do {
    fetch_reads(i, state, tile);
    const WholeGradient& whole = gradients[i];
    if (i != product) fetch_part(execution, whole.total.defined() ? whole.total : whole.so_far, i, tile);
  } while (--i >= 0 && !execution.is_product(i));
  if (i >= 0) return fetch_reads(i, state, tile);
  for (i = execution.size() - 1; next_follows; --i) {
    fetch_part(execution, gradients[i].so_far, i, tile + 1);
    fetch_reads(i, execution.states[tile + 1], tile + 1);
    if (execution.is_product(i)) break;
  }
}

}  // namespace pairgrad::planner
