#include "reduce.hpp"

#include <cmath>
#include <numeric>
#include <vector>

#include "../runtime/threads.hpp"
#include "map.hpp"
#include "updates.hpp"

namespace pairgrad::kernels {
namespace {

enum Reducing { summing, maximising };

template <class T>
using Bytes = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

// Bools are counted in int64, and are otherwise bytes, for which the compiler vectorises a loop.
template <class T, Reducing Op>
using Reduced = std::conditional_t<std::is_integral_v<T> && Op == summing, Index, T>;

// in [outer, count, inner] -> out [outer, inner]
template <class T, Reducing Op>
void reduce_rows(const T* in, Index outer, Index count, Index inner, Reduced<T, Op>* out) {
  if constexpr (std::is_integral_v<T>) {
    if constexpr (std::is_same_v<T, Index> && Op == summing) {
      if (inner == 1) return chosen_set().sum_integers(in, outer, count, out);
    }
    // A piece has at most 1,024 values, so a count of bools fits in 16 bits.
    using Partial = std::conditional_t<sizeof(T) == 1 && Op == summing, std::uint16_t, T>;
    const auto combined = [](auto a, T b) { return static_cast<decltype(a)>(Op == summing ? a + b : a > b ? a : b); };
    constexpr T neutral = Op == summing ? 0 : std::numeric_limits<T>::min();
    for (Index row = 0; row < outer; ++row, in += count * inner, out += inner) {
      if (inner == 1) {
        *out = std::accumulate(in, in + count, Partial{neutral}, combined);
        continue;
      }
      std::fill_n(out, inner, neutral);
      for (Index i = 0; i < count; ++i) std::transform(out, out + inner, in + i * inner, out, combined);
    }
  } else {
    (Op == summing ? routines<T>().sum : routines<T>().max)(in, outer, count, inner, out);
  }
}

// Contiguous [outer, count, inner] -> [outer, 1, inner], through partial results of a fixed number of values each.
template <class T, Reducing Op>
Array reduce_middle(const Array& x, Index outer, Index count, Index inner) {
  const Index piece = inner == 1 ? 1024 : 128;
  const Index pieces = std::max<Index>(1, divide_up(count, piece));
  using Out = Reduced<T, Op>;
  Array partial = empty({outer, pieces, inner}, sizeof(Out) == 1 ? DType::boolean : dtype_of<Out>);
  parallel_pieces(outer * pieces, rows_per_task(outer * pieces, std::min(piece, count) * inner),
                  [&](Index first_task, Index end) {
                    for (Index task = first_task, rows = pieces == 1 ? end - task : 1; task < end; task += rows) {
                      const Index first = task % pieces * piece;
                      reduce_rows<T, Op>(x.data<T>() + (task / pieces * count + first) * inner, rows,
                                         std::min(piece, count - first), inner, partial.data<Out>() + task * inner);
                    }
                  });
  return pieces == 1 ? partial : reduce_middle<Out, Op>(partial, outer, pieces, inner);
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
    x = reshape(
        with_type(x.dtype, [&]<class T>() { return reduce_middle<Bytes<T>, Op>(contiguous(x), outer, count, inner); }),
        shape);
  }
  return Op == summing ? cast(x, std::max(x.dtype, DType::int64)) : x;
}

}  // namespace

Array sum(const Array& x, const Axes& axes) { return reduce<summing>(x, axes); }

Array max(const Array& x, const Axes& axes) { return reduce<maximising>(x, axes); }

Array sum_of_squares(const Array& x, const Axes& axes) {
  Array totals = cast(sum(map(Formula::square, x), axes), DType::float64);
  if (x.dtype == DType::float64 || x.size() == 0) return totals;
  // float32 is several times as fast, so only the totals that overflowed it, or lost terms to underflow, are redone.
  const auto is_safe = [](double total) { return total > 1e-25 && total < 1e38; };
  const std::span total(totals.data<double>(), totals.size());
  const Index doubtful = totals.size() - std::count_if(total.begin(), total.end(), is_safe);
  if (doubtful == 0) return totals;
  if (doubtful > totals.size() / 64)
    return sum_of_squares(cast(x, DType::float64), axes);  // As the zeros of padding are
  Axes order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) order.push_back(axis);
  }
  const Array rows = permute(x, order + axes);
  for (Index i = 0, size = totals.size(); i < size; ++i) {
    if (is_safe(total[i])) continue;
    Array row{rows.memory, rows.shape.from(order.rank()), rows.strides.from(order.rank()), x.dtype};
    row.memory = {x.memory, x.memory.get() + offset_of(rows, order.rank(), i) * sizeof(float)};
    total[i] = sum_of_squares(row);
  }
  return totals;
}

Array sum_of_squares_backward(const Array& grad, const Array& x) {
  const Array factors = map(Formula::add, grad, grad);
  // As above, float32 is used only if it loses nothing.
  const auto fits = [](double factor) { return factor == 0 || std::isnormal(static_cast<float>(factor)); };
  const double* first = factors.data<double>();
  const DType dtype = std::all_of(first, first + factors.size(), fits) ? x.dtype : grad.dtype;
  return cast(map(Formula::multiply, cast(x, dtype), cast(factors, dtype)), x.dtype);
}

Array max_backward(const Array& grad, const Array& top, const Array& x, const Axes& axes) {
  const int first = axes.rank() > 0 ? static_cast<int>(axes[0]) : 0;
  const Index outer = x.shape.before(first).elements();
  const Index inner = x.shape.from(first + axes.rank()).elements();
  const Index slab = x.shape.from(first).elements();
  // One kernel does it all if the axes are neighbours, and what they span stays in the cache between its two passes.
  if (axes.rank() == 0 || axes[-1] != first + axes.rank() - 1 || slab == 0 || slab > 32768) {
    Array hits = map(Formula::equal, x, top);
    const Array share = map(Formula::divide, grad, sum(hits, axes));
    return map_over(Formula::multiply, std::move(hits), share);
  }
  Array out = empty(x.shape, x.dtype);
  with_float_type(x.dtype, [&, g = contiguous(grad), tops = contiguous(top), values = contiguous(x)]<class T>() {
    parallel_pieces(outer, rows_per_task(outer, slab), [&](Index i, Index end) {
      routines<T>().max_backward(g.data<T>() + i * inner, tops.data<T>() + i * inner, values.data<T>() + i * slab,
                                 end - i, slab / inner, inner, out.data<T>() + i * slab);
    });
  });
  return out;
}

Array argmax(const Array& x, int axis) {
  const Array dense = contiguous(x);
  const Array tops = contiguous(max(dense, {axis}));
  const Index count = x.shape[axis];
  const Index inner = x.shape.from(axis + 1).elements();
  Array out = empty(tops.shape, DType::int64);
  with_type(x.dtype, [&]<class T>() {
    parallel_pieces(tops.size(), rows_per_task(tops.size(), count), [&](Index first, Index end) {
      for (Index i = first; i < end; ++i) {
        const T* values = dense.data<T>() + (inner == 1 ? i * count : i / inner * count * inner + i % inner);
        const T top = tops.data<T>()[i];
        Index k = 0;
        while (values[k * inner] < top || (std::isnan(top) && !std::isnan(values[k * inner]))) ++k;
        out.data<Index>()[i] = k;
      }
    });
  });
  return out;
}

Array cumsum(const Array& x, int axis, bool backwards) {
  const Array dense = contiguous(x);
  Array out = empty(x.shape, x.dtype);
  const Index count = x.shape[axis];
  const Index inner = x.shape.from(axis + 1).elements();
  const Index step = backwards ? -inner : inner;
  constexpr Index width = 256;
  const Index strips = divide_up(inner, width);
  const Index tasks = x.size() == 0 ? 0 : x.shape.before(axis).elements() * strips;
  const auto scan = [&]<class T, class Sum>() {
    parallel_pieces(tasks, rows_per_task(tasks, count * std::min(width, inner)), [&](Index first, Index end) {
      for (Index task = first; task < end; ++task) {
        const Index start = (task / strips * count + (backwards ? count - 1 : 0)) * inner + task % strips * width;
        const T* from = dense.data<T>() + start;
        T* to = out.data<T>() + start;
        if (Sum sum = 0; inner == 1) {
          for (Index k = 0; k < count; ++k) to[k * step] = static_cast<T>(sum += from[k * step]);
          continue;
        }
        std::array<Sum, width> sums{};
        for (Index k = 0, columns = std::min(width, inner - task % strips * width); k < count; ++k) {
          for (Index j = 0; j < columns; ++j) to[k * step + j] = static_cast<T>(sums[j] += from[k * step + j]);
        }
      }
    });
  };
  // A long float32 sum would lose digits.
  is_float(x.dtype) ? with_float_type(x.dtype, [&]<class T>() { scan.template operator()<T, double>(); })
                    : scan.operator()<Index, Index>();
  return out;
}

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
