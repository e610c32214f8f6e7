// Runs a region forward and backward, tile by tile.
#include <cmath>

#include "../autodiff/recording.hpp"
#include "../kernels/lookahead.hpp"
#include "chunks.hpp"
#include "region.hpp"

namespace pairgrad {
namespace {

using kernels::Array;
using Item = Region::Item;

constexpr std::string_view copying = "copying tiles";

void publish(const Tensor& x, const Array& numbers) {
  Value& value = x.value();
  value.array.memory = numbers.memory;
  value.array.strides = numbers.strides;
  value.deferred.reset();
  value.ready.store(true, std::memory_order_release);
}

bool is_broadcast(const Array& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides[axis] == 0 && x.shape[axis] > 1) return true;
  }
  return false;
}

// `x`, or a copy of it if it has gaps or its last axis is not the densest.
Array dense(const Array& x) {
  const bool has_rows = x.rank() > 0 && x.strides[-1] == 1;
  const bool usable =
      is_broadcast(x) || (has_rows && kernels::is_contiguous(kernels::permute(x, kernels::memory_order(x))));
  return usable ? x : kernels::contiguous(x);
}

// `x`, or a row-major copy of it if that costs less than gathering each tile's part would.
Tensor ready_to_cut(const Tensor& x, const Placement& placement, const Tiles& tiles) {
  bool scattered = false;
  for (int axis = 0; axis < tiles.cells.rank(); ++axis) {
    const int own = placement[axis];
    scattered = scattered || (own != absent && x.array().strides[own] == 1 && tiles.along(axis) > 1 &&
                              x.shape()[own] / tiles.along(axis) < 16);
  }
  return (scattered || !tiles.divide(placement)) && !kernels::is_contiguous(x) ? Tensor(dense(x)) : x;
}

// The same memory under an owner of its own, so that kernels may write over it.
Array exclusive(Array part) {
  part.memory = {part.memory.get(), [whole = part.memory](std::byte* /*unused*/) {}};
  return part;
}

bool lies_in(const Array& x, const Array& dense_part) {
  const auto offset =
      reinterpret_cast<std::uintptr_t>(x.memory.get()) - reinterpret_cast<std::uintptr_t>(dense_part.memory.get());
  return offset < static_cast<std::uintptr_t>(bytes_of(dense_part.shape, dense_part.dtype));
}

// One tile's part of each item, and the notes of its operations.
struct TileState {
  std::vector<Tensor> values;
  std::vector<Tensor> notes;
};

class Execution {
 public:
  Execution(Region region, bool recorded)
      : region_(std::move(region)),
        items_(region_.items),
        tiles_(region_.tiles),
        wholes_(items_.size()),
        readers_(items_.size()),
        read_by_rules_(region_.read_by_rules()),
        states_(recorded ? tiles_.count() : 0) {
    for (const bool kept : {false, true}) {
      needed_[kept] = recorded ? region_.needed(kept) : std::vector<bool>(items_.size());
      for (Index i = 0; i < size(); ++i) {
        outlasts_[kept].push_back(needed_[kept][i] && !items_[i].whole.defined() && region_.has_at_hand(i, kept));
      }
    }
    for (Index i = 0; i < size(); ++i) {
      for (const Index input : items_[i].inputs) {
        if (input != absent) readers_[input].push_back(i);
      }
    }
  }

  void forward() {
    for (Index i = 0; i < size(); ++i) {
      const Item& item = items_[i];
      if (!item.step) {
        wholes_[i] = ready_to_cut(item.whole, item.placement, tiles_);
      } else if (item.whole.defined() && tiles_.divide(item.placement)) {
        wholes_[i] = kernels::empty_in_order(item.shape, item.dtype, item.step->operation.order);
      }
    }
    PartialSums sums = for_each_tile(tiles_.count(), [&](Index number, bool /*next_follows*/, PartialSums& partial) {
      forward_tile(number, partial);
    });
    for (Index i = 0; i < size(); ++i) {
      Item& item = items_[i];
      if (item.step && item.whole.defined()) {
        if (!wholes_[i].defined()) wholes_[i] = kernels::cast(assembled(i, sums), item.dtype);
        publish(item.whole, wholes_[i]);
      }
      orders_.push_back(wholes_[i].defined() && !is_broadcast(wholes_[i]) ? kernels::memory_order(wholes_[i]) : Axes{});
      if (!needed_[false][i]) wholes_[i] = {};
      item.whole = {};
    }
  }

  // `outputs` and `inputs` are the items that the tape's node lists.
  void backward(std::span<const Index> outputs, std::span<Tensor> grads, std::span<const Index> inputs,
                InputGradients& to) {
    std::vector<Flow> flows(items_.size());
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      if (!grads[k].defined()) continue;
      flows[outputs[k]] = {true, ready_to_cut(std::exchange(grads[k], {}), items_[outputs[k]].placement, tiles_)};
      flows[outputs[k]].is_own =
          kernels::is_writable(flows[outputs[k]].seed) && tiles_.divide(items_[outputs[k]].placement);
    }
    for (Index i = size() - 1; i >= 0; --i) {
      for (const Index input : items_[i].gradients) {
        if (flows[i].reached && input != untracked) flows[input].reached = true;
      }
    }
    for (const bool residual : {true, false}) {
      for (std::size_t k = 0; k < inputs.size(); ++k) {
        Flow& flow = flows[inputs[k]];
        if (!flow.reached || !tiles_.divide(items_[inputs[k]].placement) || is_residual(inputs[k]) != residual)
          continue;
        flow.seed = to.take(k);
        flow.is_own = kernels::is_writable(flow.seed);
        flow.total = flow.is_own ? flow.seed : memory_for(inputs[k], outputs, flows);
      }
    }

    PartialSums sums = for_each_tile(tiles_.count(), [&](Index number, bool next_follows, PartialSums& partial) {
      backward_tile(number, next_follows, flows, partial);
    });
    for (Flow& flow : flows) flow.seed = {};
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      Flow& flow = flows[inputs[k]];
      if (flow.reached) to.add(k, flow.total.defined() ? std::move(flow.total) : assembled(inputs[k], sums));
    }
  }

 private:
  // An item's whole gradient.
  struct Flow {
    bool reached = false;
    Array seed{};            // What the tape has added up so far
    Array total{};           // For an input that the tiles divide, where they put the new sum
    bool is_own = false;     // Nothing else holds the seed.
    bool is_shared = false;  // An output's seed is also an input's total.
  };

  Index size() const { return std::ssize(items_); }

  // Such an input's gradient is likely to be an output's, with something added.
  bool is_residual(Index input) const {
    return std::any_of(readers_[input].begin(), readers_[input].end(), [&](Index reader) {
      const Operation& operation = items_[reader].step->operation;
      return operation.axes == element_wise && operation.reads.inputs == 0 && !operation.reads.result &&
             items_[reader].inputs.size() > 1;
    });
  }

  // An output's gradient is finished with tile by tile, so an input's can take its place.
  Array memory_for(Index input, std::span<const Index> outputs, std::vector<Flow>& flows) const {
    const Item& item = items_[input];
    for (const Index output : outputs) {
      Flow& flow = flows[output];
      if (!kernels::is_writable(flow.seed) || flow.seed.shape != item.shape || flow.seed.dtype != item.dtype ||
          items_[output].placement != item.placement || !std::is_sorted(orders_[input].begin(), orders_[input].end())) {
        continue;
      }
      flow.is_shared = flows[input].is_shared = true;
      return flow.seed;
    }
    return kernels::empty_in_order(item.shape, item.dtype, orders_[input]);
  }

  // The kept tiles are spread evenly, so that each thread has its share of replays.
  bool is_kept(Index tile) const {
    const auto kept_before = [&](Index end) { return std::floor(static_cast<double>(end) * region_.kept_share); };
    return kept_before(tile + 1) > kept_before(tile);
  }

  Tensor part_of_whole(Index i, const Tile& tile) const {
    const Item& item = items_[i];
    if (tile.shape_of(item.shape, item.placement) == item.shape && kernels::is_contiguous(wholes_[i]))
      return wholes_[i];
    Array part = tile.part_of(wholes_[i], item.placement);
    if (part.strides[-1] != 1 || readers_[i].size() > 1) part = dense(part);
    Observer::tell(&Observer::finished, copying, false, Tensor{});
    return part;
  }

  std::vector<Tensor> arguments(const Item& item, const TileState& state) const {
    std::vector<Tensor> tensors(item.inputs.size());
    for (std::size_t k = 0; k < tensors.size(); ++k) {
      if (item.inputs[k] != absent) tensors[k] = state.values[item.inputs[k]];
    }
    return tensors;
  }

  // Lets go of the inputs that nothing else will read, unless they are to be kept, and may write over one of them.
  void compute_part(Index i, const Tile& tile, TileState& state, const std::vector<bool>& keep, Array into = {}) const {
    const Item& item = items_[i];
    const Operation& operation = item.step->operation;
    const std::vector<Tensor> inputs = arguments(item, state);
    const Shape shape = tile.shape_of(item.shape, item.placement);
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      const Index input = item.inputs[k];
      if (input == absent || keep[input] || readers_[input].back() != i) continue;
      state.values[input] = {};
      const Array& spent = inputs[k];
      if (!into.defined() && operation.axes == element_wise && operation.order.rank() == 0 && spent.shape == shape &&
          spent.dtype == item.dtype && inputs[k].shared_value().use_count() == 1 && kernels::is_writable(spent)) {
        into = spent;
      }
    }
    Call call{inputs, shape, std::move(into)};
    state.values[i] = operation.forward(call);
    state.notes[i] = std::move(call.note);
    Observer::tell(&Observer::finished, operation.name, false, state.values[i]);
  }

  bool is_product(Index i) const { return items_[i].step && items_[i].step->operation.depth > 0; }

  void fetch(const Array& whole, Index i, Index number) const {
    if (whole.defined() && number < tiles_.count() && tiles_.divide(items_[i].placement)) {
      kernels::lookahead().add(Tile(tiles_, number).part_of(whole, items_[i].placement));
    }
  }

  // While a product runs, it fetches the parts of whole tensors that are read or written up to the next one.
  void fetch_for_forward(Index product, Index number) const {
    kernels::lookahead().clear();
    for (Index next = product + 1; !is_product(next % size()); ++next) {
      fetch(wholes_[next % size()].array_if_defined(), next % size(), number + next / size());
    }
  }

  // Going backward, also what was kept.
  void fetch_for_backward(Index product, Index number, bool next_follows, const TileState& state,
                          const std::vector<Flow>& flows, std::vector<bool>& fetched) const {
    kernels::lookahead().clear();
    const auto fetch_reads = [&](Index i, const TileState& of, Index tile) {
      const auto fetch_value = [&](Index item) {
        if (item == absent || (tile == number && fetched[item])) return;
        if (tile == number) fetched[item] = true;
        if (wholes_[item].defined()) return fetch(wholes_[item], item, tile);
        kernels::lookahead().add(of.values[item].array_if_defined());
      };
      if (items_[i].gradients.empty()) return;
      const Reads& reads = items_[i].step->operation.reads;
      for (std::size_t k = 0; k < items_[i].inputs.size(); ++k)
        fetch_value(reads.input(k) ? items_[i].inputs[k] : absent);
      fetch_value(reads.result ? i : absent);
    };
    Index i = product;
    do {
      fetch_reads(i, state, number);
      fetch(flows[i].total.defined() ? flows[i].total : flows[i].seed, i, i == product ? tiles_.count() : number);
    } while (--i >= 0 && !is_product(i));
    if (i >= 0) return fetch_reads(i, state, number);
    for (i = size() - 1; next_follows; --i) {
      fetch(flows[i].seed, i, number + 1);
      fetch_reads(i, states_[number + 1], number + 1);
      if (is_product(i)) break;
    }
  }

  void forward_tile(Index number, PartialSums& sums) {
    const Tile tile(tiles_, number);
    TileState state{std::vector<Tensor>(items_.size()), std::vector<Tensor>(items_.size())};
    const bool kept = is_kept(number);
    for (Index i = 0; i < size(); ++i) {
      const Item& item = items_[i];
      if (!item.step) {
        state.values[i] = part_of_whole(i, tile);
        continue;
      }
      if (is_product(i)) fetch_for_forward(i, number);
      const Array place = wholes_[i].defined() ? tile.part_of(wholes_[i], item.placement) : Array{};
      const bool direct = place.defined() && (kernels::is_contiguous(place) || item.step->operation.order.rank() > 0);
      compute_part(i, tile, state, outlasts_[kept], direct ? place : Array{});
      if (place.defined() && state.values[i].array().memory != place.memory) {
        kernels::copy(state.values[i], place);
        Observer::tell(&Observer::finished, copying, false, Tensor{});
      } else if (!place.defined() && item.whole.defined()) {
        // In float64, since there may be thousands of terms.
        add_onto(sums[key_of(i, number)],
                 kernels::cast(state.values[i], is_float(item.dtype) ? DType::float64 : item.dtype));
      }
      if (readers_[i].empty()) state.values[i] = {};
      if (item.gradients.empty() || (needed_[kept][i] && !region_.has_at_hand(i, kept))) state.notes[i] = {};
    }
    if (!states_.empty()) states_[number] = std::move(state);
  }

  void backward_tile(Index number, bool next_follows, const std::vector<Flow>& flows, PartialSums& partial) {
    const Tile tile(tiles_, number);
    TileState state = std::move(states_[number]);
    const std::vector<bool>& needed = needed_[is_kept(number)];
    std::vector<GradientSum> sums(items_.size());
    for (Index i = 0; i < size(); ++i) {
      const Item& item = items_[i];
      if (needed[i] && wholes_[i].defined()) state.values[i] = part_of_whole(i, tile);
      if (needed[i] && !state.values[i].defined()) compute_part(i, tile, state, read_by_rules_);
      if (flows[i].reached) sums[i] = {tile.shape_of(item.shape, item.placement), item.dtype};
    }
    std::vector<std::optional<Array>> places(items_.size());
    std::vector<Array> overwritten;
    std::vector<bool> fetched(items_.size());
    for (Index i = 0; i < size(); ++i) {
      const Flow& flow = flows[i];
      if (flow.seed.defined()) {
        const Array part = tile.part_of(flow.seed, items_[i].placement);
        const bool is_dense = kernels::is_contiguous(part);
        const bool is_overwritten = flow.is_shared && items_[i].step;
        sums[i].total = is_dense && flow.is_own ? exclusive(part)
                        : is_overwritten        ? kernels::contiguous(part)
                                                : dense(part);
        if (is_dense && is_overwritten) overwritten.push_back(part);
      } else if (flow.total.defined() && !flow.is_shared) {
        const Array part = tile.part_of(flow.total, items_[i].placement);
        if (kernels::is_contiguous(part)) sums[i].place = &(places[i] = exclusive(part));
      } else if (flow.reached && !items_[i].step && !flow.total.defined()) {
        sums[i].total = std::move(partial[key_of(i, number)]);
      }
    }
    Observer::tell(&Observer::finished, copying, true, Tensor{});

    for (Index i = size() - 1; i >= 0; state.values[i--] = {}) {
      const Item& item = items_[i];
      if (!item.step || !sums[i].total.defined()) continue;
      if (is_product(i)) fetch_for_backward(i, number, next_follows, state, flows, fetched);
      const std::vector<Tensor> inputs = arguments(item, state);
      InputGradients to(item.step->operation.name, sums, item.gradients);
      item.step->operation.backward(std::move(sums[i].total).release(),
                                    {inputs, sums[i].shape, {}, state.values[i], state.notes[i]}, to);
    }
    deliver(number, flows, sums, overwritten, partial);
  }

  // Puts a tile's share of each input's gradient in its place, unless it was made there.
  void deliver(Index number, const std::vector<Flow>& flows, std::vector<GradientSum>& sums,
               std::span<const Array> overwritten, PartialSums& partial) const {
    const Tile tile(tiles_, number);
    std::vector<std::pair<Array, Array>> copies;
    for (Index i = 0; i < size(); ++i) {
      if (items_[i].step || !flows[i].reached) continue;
      Array gradient = std::move(sums[i].total).release();
      const Array place = flows[i].total.defined() ? tile.part_of(flows[i].total, items_[i].placement) : Array{};
      if (place.defined() && gradient.memory == place.memory && kernels::is_contiguous(gradient) &&
          kernels::is_contiguous(place))
        continue;
      const auto holds_it = [&](const Array& part) { return lies_in(gradient, part); };
      if (std::any_of(overwritten.begin(), overwritten.end(), holds_it)) {
        const Array shared = std::exchange(gradient, kernels::empty(gradient.shape, gradient.dtype));
        kernels::copy(shared, gradient);
      }
      if (place.defined()) {
        copies.emplace_back(gradient.defined() ? gradient : kernels::zeros(place.shape, place.dtype), place);
      } else {
        partial[key_of(i, number)] = std::move(gradient);
      }
    }
    for (const auto& [gradient, place] : copies) kernels::copy(gradient, place);
    Observer::tell(&Observer::finished, copying, true, Tensor{});
  }

  std::pair<Index, Index> key_of(Index i, Index tile) const {
    return {i, tiles_.first_sharing(tile, items_[i].placement)};
  }

  Array assembled(Index i, PartialSums& sums) const {
    const Item& item = items_[i];
    Array whole;
    for (auto sum = sums.lower_bound({i, 0}); sum != sums.end() && sum->first.first == i; sum = sums.erase(sum)) {
      if (!sum->second.defined()) continue;
      if (sum->second.shape() == item.shape) return std::move(sum->second).release();
      if (!whole.defined()) whole = kernels::zeros(item.shape, item.dtype);
      kernels::copy(sum->second, Tile(tiles_, sum->first.second).part_of(whole, item.placement));
    }
    return whole.defined() ? whole : kernels::zeros(item.shape, item.dtype);
  }

  Region region_;
  std::vector<Item>& items_;
  const Tiles& tiles_;
  std::vector<Tensor> wholes_;  // What the tiles read and write; after the forward pass, only what backward needs
  std::vector<Axes> orders_;    // How those lay in memory, which their gradients follow
  std::vector<std::vector<Index>> readers_;
  std::vector<bool> read_by_rules_;
  // For a replayed tile and a kept one: what its backward pass needs, and which of that its forward pass leaves it.
  std::array<std::vector<bool>, 2> needed_, outlasts_;
  std::vector<TileState> states_;
};

void run_uncut(const Region& region, Recording* recording) {
  const Item& item = region.items.back();
  const Deferred deferred = *item.whole.value().deferred;
  const bool recorded = recording && item.slot != untracked;
  GradientRule rule;
  const Tensor result = run_whole(item.step->operation, deferred.inputs, recorded ? &rule : nullptr);
  if (recorded) recording->add({item.step->operation.name, deferred.input_slots, {item.slot}, std::move(rule)});
  publish(item.whole, result);
}

}  // namespace

void run(Region region, Recording* recording) {
  Observer::tell(&Observer::planned, region);
  if (recording) recording->held_bytes += region.held_bytes;
  if (!region.is_cut()) return run_uncut(region, recording);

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
  execution->forward();
  node.rule = [=](std::span<Tensor> grads, InputGradients& to) { execution->backward(outputs, grads, inputs, to); };
  if (recorded) recording->add(std::move(node));
}

}  // namespace pairgrad
