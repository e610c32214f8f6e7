#include "indexing.hpp"

#include "../runtime/threads.hpp"
#include "blocks.hpp"

namespace pairgrad::kernels {
namespace {

// Calls pair(value, entry) for each value and the entry of the table that its index picks. The table is walked as if it
// were broadcast along the axis, and each index then moves that far along it.
template <class Value, class Entry, class Pair>
void for_each_pick(const Array& values, const Array& indices, const Array& table, int axis, bool in_parallel,
                   Pair pair) {
  Array start = table;
  start.shape[axis] = 1;
  const auto visit = [pair, step = table.strides[axis]](const Block& block) {
    const Matrix<Value> own = block.matrix<Value>(0);
    const Matrix<Index> picks = block.matrix<Index>(1);
    const Matrix<Entry> entries = block.matrix<Entry>(2);
    for (Index i = 0; i < own.rows; ++i) {
      Value* row = own.row(i);
      const Index* index = picks.row(i);
      Entry* base = entries.row(i);
      if (picks.column_stride == 0 && own.column_stride == 1 && entries.column_stride == 1) {
        base += *index * step;  // One index picks a whole run.
        for (Index j = 0; j < own.columns; ++j) pair(row[j], base[j]);
      } else {
        for (Index j = 0; j < own.columns; ++j) {
          pair(row[j * own.column_stride], base[j * entries.column_stride + index[j * picks.column_stride] * step]);
        }
      }
    }
  };
  for_each_block(std::array<const Array*, 3>{&values, &indices, &start}, visit, in_parallel);
}

}  // namespace

void check_indices(std::string_view operation, const Array& indices, Index count) {
  require(indices.dtype == DType::int64, "{}: indices are {}, but must be int64; convert them with cast", operation,
          indices.dtype);
  Array distinct = indices;
  for (int axis = 0; axis < indices.rank(); ++axis) {
    if (indices.strides[axis] == 0) distinct.shape[axis] = std::min<Index>(1, indices.shape[axis]);
  }
  const Array dense = contiguous(distinct);
  parallel_pieces(dense.size(), 65536, [&, all = dense.data<Index>()](Index first, Index end) {
    std::uint64_t signs = 0;  // An index is outside if it, or its distance from the last, is negative.
    for (Index i = first; i < end; ++i) signs |= all[i] | (count - 1 - static_cast<std::uint64_t>(all[i]));
    for (Index i = first; i < end && signs >> 63 != 0; ++i) {
      require(all[i] >= 0 && all[i] < count, "{}: index {} is outside [0, {})", operation, all[i], count);
    }
  });
}

Array take(const Array& table, const Array& indices, int axis) {
  Shape others = table.shape;
  others[axis] = 1;
  Array out = empty(broadcast_shapes("take", others, indices.shape), table.dtype);
  with_type(table.dtype, [&]<class T>() {
    for_each_pick<T, T>(out, indices, table, axis, true, [](T& value, T entry) { value = entry; });
  });
  return out;
}

Array scatter(const Array& values, const Array& indices, int axis, const Shape& table, const Array& start) {
  if (values.size() == 0) return start.defined() ? start : zeros(table, values.dtype);
  // One index may come very often, and a long float32 sum loses digits.
  const Index most_terms = values.size() / (table.elements() / table[axis]);
  const Array out = empty(table, values.dtype == DType::float32 && most_terms > 1024 ? DType::float64 : values.dtype);
  // No two threads may add to one entry, so they share out another axis of the table: the first that is long enough.
  int shared = axis;
  for (int i = table.rank() - 1; i >= 0; --i) {
    if (i != axis && (shared == axis || table[i] >= std::min<Index>(table[shared], 2 * free_threads()))) shared = i;
  }
  const Index count = shared == axis ? 1 : table[shared];
  const Index least = std::max(rows_per_task(values.size() / count), divide_up(32, out.strides[shared]));
  parallel_pieces(count, std::max(least, divide_up(count, 2 * free_threads())), [&](Index first, Index end) {
    const auto part = [&](const Array& x) {
      return count == 1 || x.shape[shared] == 1 ? x : slice(x, shared, first, end - first);
    };
    copy(part(start.defined() ? start : broadcast(scalar(0, out.dtype), table)), part(out));
    const auto add = [&]<class T, class Sum>() {
      for_each_pick<T, Sum>(part(values), part(indices), part(out), axis, false,
                            [](T value, Sum& entry) { entry += value; });
    };
    if (values.dtype != out.dtype) return add.template operator()<float, double>();
    if (!is_float(out.dtype)) return add.template operator()<Index, Index>();
    with_float_type(out.dtype, [&]<class T>() { add.template operator()<T, T>(); });
  });
  return cast(out, values.dtype);
}

}  // namespace pairgrad::kernels
