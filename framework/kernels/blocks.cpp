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

void for_each_block(std::span<const Array* const> arrays, const std::function<void(const Block&)>& visit) {
  const Index size = arrays[0]->size();
  if (size == 0) return;
  const auto is_one_run = [&](const Array* x) {
    return x->rank() == 0 || (x->shape == arrays[0]->shape && is_contiguous(*x));
  };
  if ((size <= rows_per_task(1) || free_threads() == 1) && std::all_of(arrays.begin(), arrays.end(), is_one_run)) {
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

  parallel_pieces(blocks, block_size / (rows * columns), [&](Index first, Index end) {
    for (Index number = first; number < end; ++number) {
      std::array<Index, Shape::max_rank> start{number % blocks_across * columns,
                                               number / blocks_across % blocks_down * rows};
      Index outer = number / (blocks_across * blocks_down);
      for (int i = 2; i < nest.depth; outer /= nest.loops[i++].count) start[i] = outer % nest.loops[i].count;

      Block block{std::min(rows, down.count - start[1]), std::min(columns, across.count - start[0]), {}};
      for (std::size_t k = 0; k < arrays.size(); ++k) {
        Index offset = 0;
        for (int i = 0; i < nest.depth; ++i) offset += start[i] * nest.loops[i].strides[k];
        block.operands[k] = {arrays[k]->memory.get() + offset * size_of(arrays[k]->dtype), down.strides[k],
                             across.strides[k]};
      }
      visit(block);
    }
  });
}

}  // namespace pairgrad::kernels
