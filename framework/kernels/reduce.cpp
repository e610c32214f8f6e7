#include "pairgrad/framework/kernels/reduce.hpp"

#include "pairgrad/framework/kernels/math.hpp"
#include "pairgrad/framework/kernels/threads.hpp"

namespace pairgrad::kernels {
namespace {

struct Sum {
  template <class T>
  static constexpr T neutral = 0;

  template <class V>
  V operator()(V a, V b) const {
    return a + b;
  }
};

struct Max {
  template <class T>
  static constexpr T neutral = std::is_integral_v<T> ? std::numeric_limits<T>::min()
                                                     : -std::numeric_limits<T>::infinity();

  template <class V>
  V operator()(V a, V b) const {
    return larger(a, b);
  }
};

// Four running results hide the latency of each step.
template <class T, class Op, class Load>
Vec<T> reduce_vectors(Index count, const Load& load) {
  const Op op;
  std::array<Vec<T>, 4> results;
  results.fill(Vec<T>(Op::template neutral<T>));
  Index i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int k = 0; k < 4; ++k) results[k] = op(results[k], load(i + k));
  }
  for (; i < count; ++i) results[0] = op(results[0], load(i));
  return op(op(results[0], results[1]), op(results[2], results[3]));
}

// in [count, inner] -> out [inner]
template <class T, class Op>
[[gnu::flatten]] void reduce_rows(const T* in, Index count, Index inner, T* out) {
  constexpr T neutral = Op::template neutral<T>;
  if constexpr (std::is_integral_v<T>) {
    std::fill_n(out, inner, neutral);
    for (Index i = 0; i < count * inner; ++i) out[i % inner] = Op{}(out[i % inner], in[i]);
  } else if (inner == 1) {
    const Index whole = count / lanes<T>;
    Vec<T> result = reduce_vectors<T, Op>(whole, [&](Index i) { return AllLanes<T>{}.load(in + i * lanes<T>); });
    if (const Index rest = count % lanes<T>; rest > 0) {
      const FirstLanes<T> part(rest);
      result = Op{}(result, part.pad(part.load(in + count - rest), neutral));
    }
    *out = first_lane(fold(result, Op{}));
  } else {
    for_each_vector<T>(inner, [&](Index j, auto part) {
      part.store(out + j, reduce_vectors<T, Op>(count, [&](Index i) { return part.load(in + i * inner + j); }));
    });
  }
}

// Contiguous [outer, count, inner] -> [outer, 1, inner], through partial results of a fixed number of values each.
template <class T, class Op>
Array reduce_middle(const Array& x, Index outer, Index count, Index inner) {
  const Index piece = inner == 1 ? 1024 : 128;
  const Index pieces = std::max<Index>(1, divide_up(count, piece));
  Array partial = empty({outer, pieces, inner}, x.dtype);
  parallel_pieces(outer * pieces, rows_per_task(std::min(piece, count) * inner), [&](Index first_task, Index end) {
    for (Index task = first_task; task < end; ++task) {
      const Index first = task % pieces * piece;
      reduce_rows<T, Op>(x.data<T>() + (task / pieces * count + first) * inner, std::min(piece, count - first), inner,
                         partial.data<T>() + task * inner);
    }
  });
  return pieces == 1 ? partial : reduce_middle<T, Op>(partial, outer, pieces, inner);
}

template <class Op>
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

Array sum(const Array& x, const Axes& axes) { return reduce<Sum>(x, axes); }

Array max(const Array& x, const Axes& axes) { return reduce<Max>(x, axes); }

Array sum_to(const Array& x, const Shape& shape) {
  if (x.shape == shape) return x;
  Axes axes;
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (axis < -shape.rank() || shape[axis] == 1) axes.push_back(axis + x.rank());
  }
  return reshape(sum(x, axes), shape);
}

}  // namespace pairgrad::kernels
