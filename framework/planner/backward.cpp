// The backward pass of a region. Each tile is a small tape of its own: it gets its part of the outputs' gradients, runs
// the rules from the last operation to the first, and hands its part of the inputs' gradients on.
#include "execution.hpp"

namespace pairgrad::planner {
namespace {

using kernels::Array;
using Item = Region::Item;
using Start = WholeGradient::Start;

// The same memory under an owner of its own, so that kernels see it as writable.
Array exclusive(Array part) {
  part.memory = {part.memory.get(), [whole = part.memory](std::byte* /*unused*/) {}};
  return part;
}

bool lies_in(const Array& x, const Array& dense_part) {
  const auto offset =
      reinterpret_cast<std::uintptr_t>(x.memory.get()) - reinterpret_cast<std::uintptr_t>(dense_part.memory.get());
  return offset < static_cast<std::uintptr_t>(bytes_of(dense_part.shape, dense_part.dtype));
}

class BackwardPass {
 public:
  BackwardPass(Execution& run, std::span<const Index> outputs, std::span<const Index> inputs)
      : run_(run), items_(run.items), outputs_(outputs), inputs_(inputs), wholes_(items_.size()) {}

  void run(std::span<Tensor> grads, InputGradients& to) {
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      if (grads[k].defined()) prepare_output(outputs_[k], std::move(grads[k]));
    }
    for (Index i = run_.size() - 1; i >= 0; --i) {
      for (const Index input : items_[i].gradients) {
        if (wholes_[i].reached && input != untracked) wholes_[input].reached = true;
      }
    }
    // Residual inputs have the first pick of the outputs' memory, since they often need no copy then.
    for (const bool residual : {true, false}) {
      for (std::size_t k = 0; k < inputs_.size(); ++k) {
        if (wholes_[inputs_[k]].reached && is_residual(inputs_[k]) == residual) prepare_input(k, to);
      }
    }

    PartialSums sums = for_each_tile(
        run_.tiles.count(), kernels::Formula::add,
        [&](Index number, bool next_follows, PartialSums& partial) { run_tile(number, next_follows, partial); });
    for (WholeGradient& whole : wholes_) whole.so_far = {};
    for (std::size_t k = 0; k < inputs_.size(); ++k) {
      WholeGradient& whole = wholes_[inputs_[k]];
      if (whole.reached) to.add(k, whole.total.defined() ? std::move(whole.total) : run_.assembled(inputs_[k], sums));
    }
  }

 private:
  void prepare_output(Index output, Tensor grad) {
    const Placement& placement = items_[output].placement;
    WholeGradient& whole = wholes_[output];
    whole.reached = true;
    whole.so_far = ready_to_cut(std::exchange(grad, {}), placement, run_.tiles);
    const bool is_own = kernels::is_writable(whole.so_far) && run_.tiles.divide(placement);
    whole.start = is_own ? Start::in_so_far : Start::from_so_far;
  }

  // As `x` in `x + f(x)`. Its gradient is likely to be an output's, with something added.
  bool is_residual(Index input) const {
    return std::any_of(run_.readers[input].begin(), run_.readers[input].end(), [&](Index reader) {
      const Operation& operation = items_[reader].step->operation;
      return operation.tiling.axes == element_wise && operation.reads.input_bits == 0 && !operation.reads.result &&
             items_[reader].inputs.size() > 1;
    });
  }

  // Decides where the gradient of the node's k-th input lives.
  void prepare_input(std::size_t k, InputGradients& to) {
    const Index input = inputs_[k];
    const Item& item = items_[input];
    WholeGradient& whole = wholes_[input];
    if (!run_.tiles.divide(item.placement)) {
      whole.start = Start::in_partial;
      return;
    }
    whole.so_far = to.take(k);
    if (kernels::is_writable(whole.so_far)) {
      whole.start = Start::in_so_far;
      whole.total = whole.so_far;
      return;
    }
    WholeGradient* lender = lender_for(input);
    if (lender) lender->is_lent = true;
    whole.total = lender ? lender->so_far : kernels::empty_in_order(item.shape, item.dtype, run_.orders[input]);
    whole.start = whole.so_far.defined() ? Start::from_so_far : lender ? Start::nothing : Start::in_total;
  }

  // An output's gradient is finished with tile by tile, so that of an input with the same layout can take its place.
  WholeGradient* lender_for(Index input) {
    const Item& item = items_[input];
    for (const Index output : outputs_) {
      const Array& memory = wholes_[output].so_far;
      if (kernels::is_writable(memory) && memory.shape == item.shape && memory.dtype == item.dtype &&
          items_[output].placement == item.placement &&
          std::is_sorted(run_.orders[input].begin(), run_.orders[input].end())) {
        return &wholes_[output];
      }
    }
    return nullptr;
  }

  void run_tile(Index number, bool next_follows, PartialSums& partial) {
    const Tile tile(run_.tiles, number);
    // What the rules read is there from the forward pass, or is computed again now.
    TileState state = std::move(run_.states[number]);
    const std::vector<bool>& needed = run_.needed[run_.is_kept(number)];
    for (Index i = 0; i < run_.size(); ++i) {
      if (needed[i] && run_.wholes[i].defined()) state.values[i] = run_.part_of_whole(i, tile);
      if (needed[i] && !state.values[i].defined()) run_.compute_part(i, tile, state, run_.read_by_rules);
    }

    std::vector<GradientSum> sums(items_.size());
    std::vector<std::optional<Array>> offered(items_.size());
    for (Index i = 0; i < run_.size(); ++i) {
      if (wholes_[i].reached) sums[i] = starting_sum(i, tile, number, offered[i], partial);
    }
    Observer::tell(&Observer::finished, copying, true, Tensor{});

    std::vector<bool> fetched(items_.size());
    for (Index i = run_.size() - 1; i >= 0; state.values[i--] = {}) {
      const Item& item = items_[i];
      if (!item.step || !sums[i].total.defined()) continue;
      if (run_.is_product(i)) prefetch_backward(run_, i, number, next_follows, state, wholes_, fetched);
      const Operation& operation = item.step->operation;
      const std::vector<Tensor> inputs = run_.arguments(item, state);
      InputGradients to(operation.name, sums, item.gradients);
      detail::run_backward(operation.rule, operation.fused, std::move(sums[i].total),
                           {inputs, sums[i].shape, {}, state.values[i], state.saved[i]}, to);
    }
    deliver(tile, number, sums, partial);
  }

  // Kernels write in place only to row-major memory, so a part with gaps is worked on as a copy.
  GradientSum starting_sum(Index i, const Tile& tile, Index number, std::optional<Array>& offered,
                           PartialSums& partial) const {
    const Item& item = items_[i];
    const WholeGradient& whole = wholes_[i];
    GradientSum sum{tile.shape_of(item.shape, item.placement), item.dtype};
    switch (whole.start) {
      case Start::nothing:
        break;
      case Start::in_so_far: {
        const Array part = tile.part_of(whole.so_far, item.placement);
        sum.total = kernels::is_contiguous(part) ? exclusive(part) : kernels::contiguous(part);
        break;
      }
      case Start::from_so_far:
        sum.total = dense(tile.part_of(whole.so_far, item.placement));
        break;
      case Start::in_total:
        if (const Array part = tile.part_of(whole.total, item.placement); kernels::is_contiguous(part)) {
          sum.memory = &(offered = exclusive(part));
        }
        break;
      case Start::in_partial:
        sum.total = std::move(partial[run_.key_of(i, number)]);
    }
    return sum;
  }

  // Whether `x` lies in this tile's part of an output's gradient, which an input's is about to be written over.
  bool is_in_lent_memory(const Array& x, const Tile& tile) const {
    return std::any_of(outputs_.begin(), outputs_.end(), [&](Index output) {
      return wholes_[output].is_lent && lies_in(x, tile.part_of(wholes_[output].so_far, items_[output].placement));
    });
  }

  // Puts a tile's share of each input's gradient in its place, unless it was made there.
  void deliver(const Tile& tile, Index number, std::vector<GradientSum>& sums, PartialSums& partial) const {
    std::vector<std::pair<Array, Array>> copies;
    for (const Index i : inputs_) {
      const WholeGradient& whole = wholes_[i];
      if (!whole.reached) continue;
      Array gradient = std::move(sums[i].total).release();
      const Array place = whole.total.defined() ? tile.part_of(whole.total, items_[i].placement) : Array{};
      if (place.defined() && gradient.memory == place.memory && kernels::is_contiguous(gradient) &&
          kernels::is_contiguous(place)) {
        continue;
      }
      if (gradient.defined() && is_in_lent_memory(gradient, tile)) {
        const Array doomed = std::exchange(gradient, kernels::empty(gradient.shape, gradient.dtype));
        kernels::copy(doomed, gradient);
      }
      if (place.defined()) {
        copies.emplace_back(gradient.defined() ? gradient : kernels::zeros(place.shape, place.dtype), place);
      } else {
        partial[run_.key_of(i, number)] = std::move(gradient);
      }
    }
    for (const auto& [gradient, place] : copies) kernels::copy(gradient, place);
    Observer::tell(&Observer::finished, copying, true, Tensor{});
  }

  Execution& run_;
  const std::vector<Item>& items_;
  std::span<const Index> outputs_, inputs_;
  std::vector<WholeGradient> wholes_;
};

}  // namespace

void run_backward(Execution& execution, std::span<const Index> outputs, std::span<Tensor> grads,
                  std::span<const Index> inputs, InputGradients& to) {
  BackwardPass(execution, outputs, inputs).run(grads, to);
}

}  // namespace pairgrad::planner
