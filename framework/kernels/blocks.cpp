#include "blocks.hpp"

#include "../runtime/threads.hpp"

namespace pairgrad::kernels {
namespace {

struct Loop {
  Index count = 1;
  std::array<Index, Block::max_operands> strides{};
};

// The nest of loops that visits every element, innermost first, with loops merged wherever memory allows.
struct Nest {
  std::array<Loop, Shape::max_rank> loops;
  int depth = 0;

  explicit Nest(std::span<const Array* const> arrays) {
    const Array& out = *arrays[0];
    const Axes order = memory_order(out);
    for (int i = out.rank() - 1; i >= 0; --i) {
      const int axis = static_cast<int>(order[i]) - out.rank();
      Loop loop{out.shape[axis]};
      if (loop.count == 1) continue;
      bool merges = depth > 0;
      for (std::size_t k = 0; k < arrays.size(); ++k) {
        const Array& x = *arrays[k];
        loop.strides[k] = axis >= -x.rank() && x.shape[axis] != 1 ? x.strides[axis] : 0;
        merges = merges && loop.strides[k] == loops[depth - 1].strides[k] * loops[depth - 1].count;
      }
      if (merges) {
        loops[depth - 1].count *= loop.count;
      } else {
        loops[depth++] = loop;
      }
    }
  }

  // A transposing copy wants blocks that span the source's densest axis too. Returns whether this is one.
  bool pair_up_dense_axes() {
    for (int i = 1; i < depth && loops[0].strides[1] > 1; ++i) {
      if (loops[i].strides[1] != 1) continue;
      std::swap(loops[1], loops[i]);
      return true;
    }
    return false;
  }
};

}  // namespace

void for_each_block(std::span<const Array* const> arrays, const std::function<void(const Block&)>& visit,
                    bool in_parallel) {
  const Index size = arrays[0]->size();
  if (size == 0) return;
  const auto is_one_run = [&](const Array* x) {
    return x->rank() == 0 || (x->shape == arrays[0]->shape && is_contiguous(*x));
  };
  if ((size <= rows_per_task(1) || !in_parallel || free_threads() == 1) &&
      std::all_of(arrays.begin(), arrays.end(), is_one_run)) {
    Block block{1, size, {}};
    for (std::size_t k = 0; k < arrays.size(); ++k)
      block.operands[k] = {arrays[k]->memory.get(), 0, arrays[k]->rank() > 0};
    return visit(block);
  }
  Nest nest(arrays);
  const bool transposes = nest.pair_up_dense_axes();
  const Loop& across = nest.loops[0];
  const Loop& down = nest.loops[1];
  const Index block_size = rows_per_task(size, 1);
  const Index columns = std::min(across.count, block_size / (transposes ? std::min<Index>(down.count, 128) : 1));
  const Index rows = std::min(down.count, block_size / columns);
  const Index blocks_across = divide_up(across.count, columns);
  const Index blocks_down = divide_up(down.count, rows);
  const Index blocks = size / (across.count * down.count) * blocks_down * blocks_across;

  // From here on, the two innermost loops count blocks.
  std::array<Loop, Shape::max_rank> loops = nest.loops;
  loops[0].count = blocks_across;
  loops[1].count = blocks_down;
  for (int i = 0; i < std::max(2, nest.depth); ++i) {
    for (std::size_t k = 0; k < arrays.size(); ++k)
      loops[i].strides[k] *= size_of(arrays[k]->dtype) * (i == 0 ? columns : i == 1 ? rows : 1);
  }
  parallel_pieces(blocks, in_parallel ? block_size / (rows * columns) : blocks, [&](Index first, Index end) {
    Block block{0, 0, {}};
    for (std::size_t k = 0; k < arrays.size(); ++k)
      block.operands[k] = {arrays[k]->memory.get(), down.strides[k], across.strides[k]};
    std::array<Index, Shape::max_rank> position{};
    const auto move = [&](int loop, Index steps) {
      position[loop] += steps;
      for (std::size_t k = 0; k < arrays.size(); ++k) block.operands[k].data += steps * loops[loop].strides[k];
    };
    for (Index i = 0, rest = first; rest > 0; rest /= loops[i++].count) move(i, rest % loops[i].count);
    for (Index number = first;;) {
      block.rows = std::min(rows, down.count - position[1] * rows);
      block.columns = std::min(columns, across.count - position[0] * columns);
      visit(block);
      if (++number == end) break;
      int loop = 0;  // As an odometer turns
      for (; position[loop] + 1 == loops[loop].count; ++loop) move(loop, -position[loop]);
      move(loop, 1);
    }
  });
}

}  // namespace pairgrad::kernels
