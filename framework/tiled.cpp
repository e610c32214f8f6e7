#include "pairgrad/framework/tiled.hpp"

#include <mutex>

#include "pairgrad/framework/kernels/threads.hpp"
#include "pairgrad/framework/recording.hpp"
#include "pairgrad/framework/tile_plan.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

// Where one tile lies in its chunk's recording.
struct TileRecord {
  std::size_t first_node;
  std::vector<Index> inputs;
  std::vector<Index> outputs;
};

struct Chunk {
  std::shared_ptr<Recording> recording;
  std::vector<TileRecord> tiles;
};

// What the backward pass needs. The node's inputs are `tiled`'s own, and then what the function captured.
struct Tiles {
  TilePlan plan;
  std::vector<Chunk> chunks;
  std::vector<Array> input_layouts;  // Grouped, and without their memory
  std::map<Trace, std::size_t> captured;
};

Shape leading_axes(const std::vector<Tensor>& inputs, int kept_axes) {
  const Shape& first = inputs[0].shape();
  require(first.rank() >= kept_axes, "tiled: shape {} has no {} last axes to keep whole", first, kept_axes);
  const Shape leading = first.before(first.rank() - kept_axes);
  for (const Tensor& x : inputs) {
    if (!x.defined()) continue;
    require(x.rank() == first.rank() && x.shape().before(leading.rank()) == leading,
            "tiled: inputs {} and {} must have the same rank and leading axes {}; a mask needs unsqueeze(mask, -1)",
            first, x.shape(), leading);
  }
  return leading;
}

void check_rows(const std::vector<Tensor>& results, Index rows) {
  for (const Tensor& result : results) {
    require(result.rank() > 0 && result.shape()[0] == rows,
            "tiled: the function got {} rows but returned shape {}; it must return one row for each", rows,
            result.shape());
  }
}

// Replaces the first `axes` axes of each tensor.
std::vector<Tensor> with_leading(std::vector<Tensor> tensors, int axes, const Shape& leading) {
  for (Tensor& x : tensors) {
    if (!x.defined() || x.shape().before(axes) == leading) continue;
    x = record("reshape", kernels::reshape(x, leading + x.shape().from(axes)), {x},
               [shape = x.shape()](const Tensor& grad, auto& inputs) { inputs.add(0, kernels::reshape(grad, shape)); });
  }
  return tensors;
}

// Runs `work` on each chunk, with the caller's scopes in force on every thread.
void for_each_chunk(const TilePlan& plan, const std::function<void(Index)>& work) {
  Context inside = context();
  inside.isolated_at = now();
  inside.in_tile = true;
  kernels::parallel_for(plan.chunks(), [&](Index chunk) {
    const Override scopes(context(), inside);
    Observer::tell_resumed();
    work(chunk);
  });
  Observer::tell_resumed();
}

// The whole outputs, whose shapes are known only once a tile has run.
class Outputs {
 public:
  explicit Outputs(const TilePlan& plan) : plan_(plan) {}

  void store(const std::vector<Tensor>& results, Index tile) {
    check_rows(results, plan_.rows_in(tile));
    allocate_once(results);
    require(results.size() == grouped_.size(), "tiled: the function returned {} tensors for one tile, {} for another",
            results.size(), grouped_.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Array place = plan_.tile_of(grouped_[i], tile);
      require(results[i].shape() == place.shape && results[i].dtype() == place.dtype,
              "tiled: the function returned {} {} for one tile, where another led to expect {} {}", results[i].dtype(),
              results[i].shape(), place.dtype, place.shape);
      kernels::copy(results[i], place);
    }
  }

  std::vector<Tensor> whole() const {
    std::vector<Tensor> tensors(grouped_.size());
    std::transform(grouped_.begin(), grouped_.end(), tensors.begin(), [&](auto& x) { return plan_.ungrouped(x); });
    return tensors;
  }

 private:
  void allocate_once(const std::vector<Tensor>& results) {
    const std::lock_guard lock(mutex_);
    if (!grouped_.empty()) return;
    for (const Tensor& result : results) {
      grouped_.push_back(plan_.grouped(kernels::empty(plan_.leading() + result.shape().from(1), result.dtype())));
    }
  }

  const TilePlan& plan_;
  std::mutex mutex_;
  std::vector<Array> grouped_;
};

std::vector<Tensor> run_forward(Tiles& tiles, const TileFunction& function, const std::vector<Tensor>& inputs) {
  const TilePlan& plan = tiles.plan;
  const Recording* outer = Recording::active();
  const bool large = inputs[0].size() * size_of(inputs[0].dtype()) > context().tiling.lean_above_bytes;
  std::vector<Array> grouped;
  for (const Tensor& x : inputs) {
    const Array& rows = grouped.emplace_back(x.defined() ? plan.grouped(x) : Array{});
    tiles.input_layouts.push_back({nullptr, rows.shape, rows.strides, rows.dtype});
  }
  tiles.chunks.resize(plan.chunks());
  Outputs outputs(plan);

  for_each_chunk(plan, [&](Index number) {
    Chunk& chunk = tiles.chunks[number];
    if (outer) chunk.recording = std::make_shared<Recording>(std::max(outer->kind(), Recording::Kind::nested));
    context().recording = chunk.recording;
    context().in_large_tiling = large;
    for (Index tile = plan.first_tile(number); tile < plan.end_tile(number); ++tile) {
      context().in_later_tile = tile > 0;
      std::vector<Tensor> rows(inputs.size());
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].defined()) rows[i] = kernels::contiguous(plan.tile_of(grouped[i], tile));
        if (outer && outer->tracks(inputs[i].trace())) rows[i] = chunk.recording->leaf(rows[i], inputs[i].trace());
      }
      Observer::tell_finished("tiled", false);
      const std::size_t first_node = outer ? chunk.recording->nodes().size() : 0;
      const std::vector<Tensor> results = function(rows);
      outputs.store(results, tile);
      if (outer)
        chunk.tiles.push_back({first_node, chunk.recording->slots_of(rows), chunk.recording->slots_of(results)});
    }
  });
  return outputs.whole();
}

// One input's gradient: what other nodes have given it so far, and where the tiles put the new total.
struct InputGradient {
  Array so_far;
  Array total;
};

void unwind_tile(Recording& recording, const TileRecord& tile, const std::vector<Array>& grads,
                 const std::vector<InputGradient>& inputs, const std::function<Array(const Array&)>& rows_of) {
  const auto seed = [&](Index slot, const Array& whole) {
    if (slot == Recording::untracked || !whole.defined()) return;
    recording.add_gradient(slot, kernels::contiguous(rows_of(whole)));
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) seed(tile.inputs[i], inputs[i].so_far);
  for (std::size_t i = 0; i < grads.size(); ++i) seed(tile.outputs[i], grads[i]);
  Observer::tell_finished("tiled", true);
  recording.unwind(tile.first_node);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].total.defined()) continue;
    const Array place = rows_of(inputs[i].total);
    const Tensor gradient = recording.take_gradient(tile.inputs[i]);
    kernels::copy(gradient.defined() ? gradient.array() : kernels::zeros(place.shape, place.dtype), place);
  }
}

// Sums the gradients of what the function captured. The order is fixed, for the same bits every time: chunk by chunk
// within each share, as early as that allows so as to free their memory, and then share by share.
class CapturedGradients {
 public:
  explicit CapturedGradients(Tiles& tiles) : tiles_(tiles), shares_(tiles.plan.shares()) {
    for (Index chunk = 0; chunk < tiles.plan.chunks(); ++chunk)
      shares_[tiles.plan.share_of(chunk)].waiting[chunk] = false;
  }

  void collect(Index finished_chunk) {
    Share& share = shares_[tiles_.plan.share_of(finished_chunk)];
    const std::lock_guard lock(share.mutex);
    share.waiting[finished_chunk] = true;
    for (auto next = share.waiting.begin(); next != share.waiting.end() && next->second;
         next = share.waiting.erase(next)) {
      Recording& recording = *tiles_.chunks[next->first].recording;
      for (const auto& [trace, slot] : recording.imports()) {
        add_onto(share.totals[tiles_.captured.at(trace)], recording.take_gradient(slot));
      }
      recording.close();
    }
  }

  void hand_over(InputGradients& to) {
    for (Share& share : shares_) {
      for (auto& [input, total] : share.totals) {
        if (total.defined()) to.add(input, std::move(total));
      }
    }
  }

 private:
  struct Share {
    std::mutex mutex;
    std::map<Index, bool> waiting;  // Whether each chunk that is not yet in the totals has finished
    std::map<std::size_t, Tensor> totals;
  };

  Tiles& tiles_;
  std::vector<Share> shares_;
};

void run_backward(Tiles& tiles, std::span<Tensor> output_grads, InputGradients& to) {
  const TilePlan& plan = tiles.plan;
  std::vector<Array> grads;
  for (const Tensor& grad : output_grads) grads.push_back(grad.defined() ? plan.grouped(grad) : Array{});
  std::vector<InputGradient> inputs(tiles.input_layouts.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!to.wanted(i)) continue;
    auto& [so_far, total] = inputs[i];
    if (so_far = to.take(i); so_far.defined()) so_far = plan.grouped(so_far);
    const Array& layout = tiles.input_layouts[i];
    total = kernels::is_writable(so_far) ? so_far : kernels::empty_in_order_of(layout, layout.shape);
  }

  CapturedGradients captured(tiles);
  for_each_chunk(plan, [&](Index number) {
    Chunk& chunk = tiles.chunks[number];
    for (Index tile = plan.end_tile(number) - 1; !chunk.tiles.empty(); --tile, chunk.tiles.pop_back()) {
      unwind_tile(*chunk.recording, chunk.tiles.back(), grads, inputs,
                  [&](const Array& whole) { return plan.tile_of(whole, tile); });
    }
    captured.collect(number);
  });
  captured.hand_over(to);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (to.wanted(i)) to.add(i, plan.ungrouped(inputs[i].total));
  }
}

void record_tiles(Recording& outer, const std::shared_ptr<Tiles>& tiles, const std::vector<Tensor>& inputs,
                  std::vector<Tensor>& outputs) {
  Recording::Node node{"tiled", outer.slots_of(inputs),
                       [tiles](std::span<Tensor> grads, InputGradients& to) { run_backward(*tiles, grads, to); }};
  for (const Chunk& chunk : tiles->chunks) {
    for (const auto& [trace, slot] : chunk.recording->imports()) {
      if (!tiles->captured.try_emplace(trace, node.inputs.size()).second) continue;
      node.inputs.push_back(outer.slot_of(chunk.recording->slot(slot)));
    }
  }
  const Chunk& first = tiles->chunks[0];
  const std::size_t nodes = first.tiles.size() > 1 ? first.tiles[1].first_node : first.recording->nodes().size();
  node.inside = std::make_unique<Recording::Inside>(Recording::Inside{first.recording, nodes, first.tiles[0].outputs});
  outer.add(std::move(node), outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto tracks_it = [&](const Chunk& chunk) {
      return std::any_of(chunk.tiles.begin(), chunk.tiles.end(),
                         [&](auto& tile) { return tile.outputs[i] != Recording::untracked; });
    };
    if (std::none_of(tiles->chunks.begin(), tiles->chunks.end(), tracks_it)) outputs[i] = outputs[i].traced({});
  }
}

}  // namespace

std::vector<Tensor> detail::tiled(const TileFunction& function, std::vector<Tensor> inputs, int kept_axes) {
  const Shape leading = leading_axes(inputs, kept_axes);
  const auto all_rows = [&] { return with_leading(inputs, leading.rank(), {leading.elements()}); };
  if (Probe* probe = context().probe) probe->before_tiling(function, all_rows());
  if (context().in_tile) {
    std::vector<Tensor> results = function(all_rows());
    check_rows(results, leading.elements());
    return with_leading(std::move(results), 1, leading);
  }
  const auto tiles = std::make_shared<Tiles>(Tiles{TilePlan(inputs, leading), {}, {}, {}});
  std::vector<Tensor> outputs = run_forward(*tiles, function, inputs);
  if (Recording* outer = Recording::active()) record_tiles(*outer, tiles, inputs, outputs);
  return outputs;
}

}  // namespace pairgrad
