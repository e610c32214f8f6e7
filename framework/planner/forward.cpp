// The forward pass of a region: each tile goes through all of its operations before the next one starts.
#include "../autodiff/recording.hpp"
#include "execution.hpp"

namespace pairgrad::planner {
namespace {

using kernels::Array;
using Item = Region::Item;

// Gives a deferred tensor its numbers. Another thread may read them as soon as it sees `ready`.
void publish(const Tensor& x, const Array& numbers) {
  Value& value = x.value();
  value.array.memory = numbers.memory;
  value.array.strides = numbers.strides;
  deferred_of(x).own_claim->charge(deferred_of(x).step->is_view() ? 0 : bytes_of(numbers.shape, numbers.dtype));
  value.waiting.reset();
  value.ready.store(true, std::memory_order_release);
}

kernels::Formula combination_of(const Item& item) {
  return item.step->operation.tiling.takes_maximum ? kernels::Formula::maximum : kernels::Formula::add;
}

// `left_for_backward` marks the inner results that this tile must not let go of.
void forward_tile(Execution& run, Index number, const std::vector<bool>& left_for_backward, PartialSums& sums) {
  const Tile tile(run.tiles, number);
  TileState state{std::vector<Tensor>(run.size()), std::vector<Tensor>(run.size())};
  const bool kept = run.is_kept(number);
  for (Index i = 0; i < run.size(); ++i) {
    const Item& item = run.items[i];
    if (!item.step) {
      state.values[i] = run.part_of_whole(i, tile);
      continue;
    }
    if (run.is_product(i)) prefetch_forward(run, i, number);
    // A stored result is written straight into its place in the whole tensor, if the kernel can do that.
    const Array place = run.wholes[i].defined() ? tile.part_of(run.wholes[i], item.placement) : Array{};
    const bool direct =
        place.defined() && (kernels::is_contiguous(place) || item.step->operation.tiling.order.rank() > 0);
    run.compute_part(i, tile, state, left_for_backward, direct ? place : Array{});
    if (place.defined() && state.values[i].array().memory != place.memory) {
      kernels::copy(state.values[i], place);
      Observer::tell(&Observer::finished, copying, false, Tensor{});
    } else if (!place.defined() && item.whole.defined()) {
      // It reduces an axis that is cut. The tiles add up in float64, since there may be thousands of them.
      combine_onto(sums[run.key_of(i, number)],
                   kernels::cast(state.values[i], is_float(item.dtype) ? DType::float64 : item.dtype),
                   combination_of(item));
    }
    if (run.readers[i].empty()) state.values[i] = {};
    const bool will_be_replayed = run.needed[kept][i] && !run.region.has_at_hand(i, kept);
    if (item.gradients.empty() || will_be_replayed) state.saved[i] = {};
  }
  if (!run.states.empty()) run.states[number] = std::move(state);
}

void run_forward(Execution& run) {
  std::array<std::vector<bool>, 2> left_for_backward;  // By a replayed tile, and by a kept one
  for (Index i = 0; i < run.size(); ++i) {
    const Item& item = run.items[i];
    if (!item.step) {
      run.wholes[i] = ready_to_cut(item.whole, item.placement, run.tiles);
    } else if (item.whole.defined() && run.tiles.divide(item.placement)) {
      run.wholes[i] = kernels::empty_in_order(item.shape, item.dtype, item.step->operation.tiling.order);
    }
    for (const bool kept : {false, true}) {
      left_for_backward[kept].push_back(run.needed[kept][i] && !item.whole.defined() &&
                                        run.region.has_at_hand(i, kept));
    }
  }
  // Only the root may reduce an axis that is cut.
  PartialSums sums = for_each_tile(run.tiles.count(), combination_of(run.items.back()),
                                   [&](Index number, bool /*next_follows*/, PartialSums& partial) {
                                     forward_tile(run, number, left_for_backward[run.is_kept(number)], partial);
                                   });
  for (Index i = 0; i < run.size(); ++i) {
    Item& item = run.region.items[i];
    Tensor& whole = run.wholes[i];
    if (item.step && item.whole.defined()) {
      if (!whole.defined()) whole = kernels::cast(run.assembled(i, sums), item.dtype);
      publish(item.whole, whole);
    }
    run.orders.push_back(whole.defined() && !is_broadcast(whole) ? kernels::memory_order(whole) : Axes{});
    if (!run.needed[false][i]) whole = {};
    item.whole = {};
  }
}

// A region that is not cut has one operation, which runs as it would have at its call.
void run_uncut(const Item& item, Recording* recording) {
  const Operation& operation = item.step->operation;
  const Deferred deferred = deferred_of(item.whole);
  Call call{deferred.inputs, operation.shape};
  const Tensor result = detail::run_forward(operation, call);
  if (recording && item.slot != untracked) {
    recording->add({operation.name, deferred.input_slots, {item.slot}, detail::backward_step(operation, call, result)});
  }
  publish(item.whole, result);
}

}  // namespace

void run(Region region, Recording* recording) {
  if (!region.is_cut()) return run_uncut(region.items.back(), recording);

  // To the tape, the region is one operation from its tracked inputs to its stored results.
  Recording::Node node{"region", {}, {}, nullptr};
  std::vector<Index> inputs;
  std::vector<Index> outputs;
  for (Index i = 0; i < std::ssize(region.items); ++i) {
    const Item& item = region.items[i];
    if (item.step && !item.whole.defined()) ++item.step->runs;
    if (!item.whole.defined() || item.slot == untracked) continue;
    (item.step ? outputs : inputs).push_back(i);
    (item.step ? node.outputs : node.inputs).push_back(item.slot);
  }
  const bool recorded = recording && !outputs.empty();
  const auto execution = std::make_shared<Execution>(std::move(region), recorded);
  run_forward(*execution);
  node.rule = [=](std::span<Tensor> grads, InputGradients& to) {
    run_backward(*execution, outputs, grads, inputs, to);
  };
  if (recorded) recording->add(std::move(node));
}

}  // namespace pairgrad::planner
