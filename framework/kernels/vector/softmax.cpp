#include "math.hpp"

namespace pairgrad::kernels::PAIRGRAD_SET {
namespace {

// Each pass covers so many rows, so that one row's work across lanes overlaps the next row's.
constexpr Index together = 8;

// The sum of term(j, lanes) over a row, in runs, so that a long row loses no digits.
template <class T, class Term>
T total_of(Index count, const Term& term) {
  double total = 0;
  for (Index first = 0, run = 1024; first < count; first += run) {
    Vec<T> partial(0);
    for_each_vector<T>(std::min(run, count - first), [&](Index j, auto part) { partial += term(first + j, part); });
    total += first_lane(sum_of_lanes(partial));
  }
  return static_cast<T>(total);
}

// The maximum may drop a NaN, but the total does not.
template <class T>
[[gnu::flatten]] void softmax_rows(const T* x, Index rows, Index count, bool take_log, T* out) {
  using V = Vec<T>;
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  std::array<T, together> tops;
  std::array<T, together> totals;
  for (Index i = 0; i < rows; ++i) {
    V top(lowest);
    for_each_vector<T>(
        count, [&](Index j, auto part) { top = xsimd::max(top, part.pad(part.load(x + i * count + j), lowest)); });
    tops[i] = first_lane(max_of_lanes(top));
  }
  for (Index i = 0; i < rows; ++i) {
    for_each_group<T>(count, [&, top = V(tops[i])](Index j, auto part, auto vectors) {
      V weights[vectors];
      unrolled<vectors>([&](auto k) { weights[k] = part.load(x + i * count + j + k * lanes<T>) - top; });
      exp_each<vectors>(weights);
      unrolled<vectors>([&](auto k) { part.store(out + i * count + j + k * lanes<T>, weights[k]); });
    });
  }
  for (Index i = 0; i < rows; ++i) {
    totals[i] = total_of<T>(count, [&](Index j, auto part) { return part.load(out + i * count + j); });
  }
  for_each_vector<T>(rows, [&](Index i, auto part) {
    const V total = part.pad(part.load(&totals[i]), 1);
    part.store(&totals[i], take_log ? logarithm(total) : V(1) / total);
  });
  for (Index i = 0; i < rows; ++i, x += count, out += count) {
    const V top(tops[i]);
    const V change(totals[i]);
    for_each_vector<T>(count, [&](Index j, auto part) {
      part.store(out + j, take_log ? part.load(x + j) - top - change : part.load(out + j) * change);
    });
  }
}

template <class T>
[[gnu::flatten]] void softmax_rows_backward(const T* grad, const T* y, Index rows, Index count, bool take_log, T* out) {
  std::array<T, together> totals;
  for (Index i = 0; i < rows; ++i) {
    totals[i] = total_of<T>(count, [&](Index j, auto part) {
      const Vec<T> g = part.load(grad + i * count + j);
      return take_log ? g : g * part.load(y + i * count + j);
    });
  }
  for (Index i = 0; i < rows; ++i, grad += count, y += count, out += count) {
    const Vec<T> total(totals[i]);
    for_each_vector<T>(count, [&](Index j, auto part) {
      const Vec<T> g = part.load(grad + j);
      part.store(out + j, take_log ? g - exp_of_negative(part.load(y + j)) * total : part.load(y + j) * (g - total));
    });
  }
}

}  // namespace

void add_softmax(InstructionSet& set) {
  for_both_types(set, []<class T>(Routines<T>& routines) {
    routines.softmax = [](const T* x, Index rows, Index count, bool take_log, T* out) {
      for (Index i = 0; i < rows; i += together)
        softmax_rows(x + i * count, std::min(together, rows - i), count, take_log, out + i * count);
    };
    routines.softmax_backward = [](const T* grad, const T* y, Index rows, Index count, bool take_log, T* out) {
      for (Index i = 0; i < rows; i += together) {
        softmax_rows_backward(grad + i * count, y + i * count, std::min(together, rows - i), count, take_log,
                              out + i * count);
      }
    };
  });
}

}  // namespace pairgrad::kernels::PAIRGRAD_SET
