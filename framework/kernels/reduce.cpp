#include "reduce.hpp"

#include "../runtime/threads.hpp"
#include "map.hpp"

namespace pairgrad::kernels {
namespace {

enum Reducing { summing, maximising };

// in [count, inner] -> out [inner]
template <class T, Reducing Op>
void reduce_rows(const T* in, Index count, Index inner, T* out) {
  if constexpr (std::is_integral_v<T>) {
    std::fill_n(out, inner, Op == summing ? 0 : std::numeric_limits<T>::min());
    for (Index i = 0; i < count * inner; ++i)
      out[i % inner] = Op == summing ? out[i % inner] + in[i] : std::max(out[i % inner], in[i]);
  } else {
    (Op == summing ? routines<T>().sum : routines<T>().max)(in, count, inner, out);
  }
}

// Contiguous [outer, count, inner] -> [outer, 1, inner], through partial results of a fixed number of values each.
template <class T, Reducing Op>
Array reduce_middle(const Array& x, Index outer, Index count, Index inner) {
  const Index piece = inner == 1 ? 1024 : 128;
  const Index pieces = std::max<Index>(1, divide_up(count, piece));
  Array partial = empty({outer, pieces, inner}, x.dtype);
  parallel_pieces(outer * pieces, rows_per_task(outer * pieces, std::min(piece, count) * inner),
                  [&](Index first_task, Index end) {
                    for (Index task = first_task; task < end; ++task) {
                      const Index first = task % pieces * piece;
                      reduce_rows<T, Op>(x.data<T>() + (task / pieces * count + first) * inner,
                                         std::min(piece, count - first), inner, partial.data<T>() + task * inner);
                    }
                  });
  return pieces == 1 ? partial : reduce_middle<T, Op>(partial, outer, pieces, inner);
}

template <Reducing Op>
Array reduce(Array x, const Axes& axes) {
  const auto reduced = [&](int axis) { return std::find(axes.begin(), axes.end(), axis) != axes.end(); };
  for (int end = x.rank(); end > 0; --end) {
    int first = end;  // Neighbouring axes go in one pass.
    while (first > 0 && reduced(first - 1)) --first;
    const Index count = x.shape.before(end).from(first).elements();
    if (count == 1) continue;
    const Index outer = x.shape.before(first).elements();
    const Index inner = x.shape.from(end).elements();
    Shape shape = x.shape;
    for (int axis = first; axis < end; ++axis) shape[axis] = 1;
    const auto run = [&]<class T>() { return reduce_middle<T, Op>(contiguous(x), outer, count, inner); };
    x = reshape(is_float(x.dtype) ? with_float_type(x.dtype, run) : run.template operator()<std::int64_t>(), shape);
  }
  return x;
}

}  // namespace

Array sum(const Array& x, const Axes& axes) { return reduce<summing>(x, axes); }

Array max(const Array& x, const Axes& axes) { return reduce<maximising>(x, axes); }

void add_onto_first(std::span<std::vector<Array>> lists, Formula sum) {
  Index work = 0;
  for (std::vector<Array>& list : lists) {
    for (Array& x : list) x = reshape(contiguous(x), {x.size()});
    work += list[0].size() * std::ssize(list);
  }
  constexpr Index piece = 2048;
  std::vector<std::pair<const std::vector<Array>*, Index>> tasks;
  for (const std::vector<Array>& list : lists) {
    for (Index first = 0; first < list[0].size(); first += piece) tasks.emplace_back(&list, first);
  }
  parallel_pieces(std::ssize(tasks), work < 131072 ? std::ssize(tasks) : 1, [&](Index first_task, Index end) {
    for (const auto& [list, first] : std::span(tasks).subspan(first_task, end - first_task)) {
      const auto part = [first = first](const Array& x) {
        return slice(x, 0, first, std::min(Index{piece}, x.size() - first));
      };
      const Array total = part(list->front());
      for (const Array& x : std::span(*list).subspan(1)) map_into(total, sum, total, part(x));
    }
  });
}

Array sum_to(const Array& x, const Shape& shape) {
  if (x.shape == shape) return x;
  Axes axes;
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (axis < -shape.rank() || shape[axis] == 1) axes.push_back(axis + x.rank());
  }
  return reshape(sum(x, axes), shape);
}

}  // namespace pairgrad::kernels
