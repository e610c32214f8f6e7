#include "math.hpp"

namespace pairgrad::kernels::PAIRGRAD_SET {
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
  static constexpr T neutral = -std::numeric_limits<T>::infinity();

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

// in [outer, count] -> out [outer]
template <class T, class Op>
void reduce_along_rows(const T* in, Index outer, Index count, T* out) {
  const Index whole = count / lanes<T>;
  const Index rest = count % lanes<T>;
  const FirstLanes<T> last(rest);
  const auto lanes_of = [&](const T* row) {
    const Vec<T> tail = last.pad(last.load(row + count - rest), Op::template neutral<T>);
    if (whole == 0) return tail;
    return Op{}(reduce_vectors<T, Op>(whole, [&](Index i) { return AllLanes<T>{}.load(row + i * lanes<T>); }), tail);
  };
  // Several rows share the work across the lanes, which for a short row is most of it.
  constexpr int together = std::min<Index>(4, lanes<T>);
  for (Index i = 0; i < outer; i += together) {
    const Index rows = std::min<Index>(together, outer - i);
    Vec<T> results[together];
    unrolled<together>([&](auto k) { results[k] = k < rows ? lanes_of(in + (i + k) * count) : Vec<T>(0); });
    FirstLanes<T>(rows).store(out + i, folded_together<together>(results, Op{}));
  }
}

template <class T, class Op>
[[gnu::flatten]] void reduce_rows(const T* in, Index outer, Index count, Index inner, T* out) {
  constexpr T neutral = Op::template neutral<T>;
  if (inner == 1) return reduce_along_rows<T, Op>(in, outer, count, out);
  for (Index row = 0; row < outer; ++row, in += count * inner, out += inner) {
    for_each_group<T>(inner, [&](Index j, auto part, auto vectors) {
      const auto load = [&](Index i, int k) { return part.load(in + i * inner + j + k * lanes<T>); };
      Vec<T> even[vectors], odd[vectors];
      unrolled<vectors>([&](auto k) { even[k] = odd[k] = Vec<T>(neutral); });
      for (Index i = 0; i + 1 < count; i += 2) {
        unrolled<vectors>([&](auto k) {
          even[k] = Op{}(even[k], load(i, k));
          odd[k] = Op{}(odd[k], load(i + 1, k));
        });
      }
      if (count % 2 != 0) unrolled<vectors>([&](auto k) { even[k] = Op{}(even[k], load(count - 1, k)); });
      unrolled<vectors>([&](auto k) { part.store(out + j + k * lanes<T>, Op{}(even[k], odd[k])); });
    });
  }
}

template <class T>
[[gnu::flatten]] bool all_below(const T* x, Index count, T bound) {
  Vec<T> found(0);
  for_each_vector<T>(
      count, [&](Index i, auto part) { found |= zero_where(xsimd::abs(part.load(x + i)) < Vec<T>(bound), Vec<T>(1)); });
  return xsimd::all(found == Vec<T>(0));
}

// The values that equal the largest share its gradient evenly.
template <class T>
[[gnu::flatten]] void max_backward(const T* grad, const T* top, const T* x, Index outer, Index count, Index inner,
                                   T* out) {
  using V = Vec<T>;
  for (Index row = 0; row < outer; ++row, grad += inner, top += inner, x += count * inner, out += count * inner) {
    if (inner == 1) {
      const auto hits = [&, largest = V(*top)](Index i, auto part) {
        return part.pad(indicator<V>(part.load(x + i) == largest), 0);
      };
      V ties(0);
      for_each_vector<T>(count, [&](Index i, auto part) { ties += hits(i, part); });
      const V share = V(*grad) / sum_of_lanes(ties);
      for_each_vector<T>(count, [&](Index i, auto part) { part.store(out + i, hits(i, part) * share); });
      continue;
    }
    for_each_vector<T>(inner, [&](Index j, auto part) {
      const auto hits = [&, largest = part.load(top + j)](Index i) {
        return indicator<V>(part.load(x + i * inner + j) == largest);
      };
      V ties(0);
      for (Index i = 0; i < count; ++i) {
        ties += hits(i);
        __builtin_prefetch(x + count * (inner + j) + i * lanes<T>);  // The next slab, in order, since these loads jump
      }
      const V share = part.load(grad + j) / ties;
      for (Index i = 0; i < count; ++i) part.store(out + i * inner + j, hits(i) * share);
    });
  }
}

}  // namespace

void add_reductions(InstructionSet& set) {
  set.sum_integers = [](const Index* in, Index outer, Index count, Index* out) {
    for (Index i = 0; i < outer; ++i) {
      Index total = 0;
      for (Index j = 0; j < count; ++j) total += in[i * count + j];
      out[i] = total;
    }
  };
  for_both_types(set, []<class T>(Routines<T>& routines) {
    routines.sum = reduce_rows<T, Sum>;
    routines.max = reduce_rows<T, Max>;
    routines.all_below = all_below<T>;
    routines.max_backward = max_backward<T>;
  });
}

}  // namespace pairgrad::kernels::PAIRGRAD_SET
