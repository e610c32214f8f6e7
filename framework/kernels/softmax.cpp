#include "pairgrad/framework/kernels/softmax.hpp"

#include "pairgrad/framework/kernels/math.hpp"
#include "pairgrad/framework/kernels/threads.hpp"

namespace pairgrad::kernels {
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
    totals[i] = total_of<T>(count, [&, top = V(tops[i])](Index j, auto part) {
      const V weight = exp_of_negative(part.pad(part.load(x + i * count + j) - top, lowest));
      part.store(out + i * count + j, weight);
      return weight;
    });
  }
  for (Index i = 0; i < rows; ++i, x += count, out += count) {
    const V top(tops[i]);
    const V change(take_log ? std::log(totals[i]) : 1 / totals[i]);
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

// Calls step<T>(offset, rows) for all the rows of `x`.
template <class Step>
void for_each_few_rows(const Array& x, const Step& step) {
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(x.shape.before(-1).elements(), rows_per_task(x.shape[-1]), [&](Index first, Index end) {
      for (Index i = first; i < end; i += together)
        step.template operator()<T>(i * x.shape[-1], std::min(together, end - i));
    });
  });
}

}  // namespace

Array softmax(const Array& x, bool take_log) {
  Array out = empty(x.shape, x.dtype);
  for_each_few_rows(x, [&]<class T>(Index offset, Index rows) {
    softmax_rows(x.data<T>() + offset, rows, x.shape[-1], take_log, out.data<T>() + offset);
  });
  return out;
}

Array softmax_backward(Array grad, const Array& y, bool take_log) {
  Array out = is_writable(grad) ? grad : empty(y.shape, y.dtype);
  for_each_few_rows(y, [&]<class T>(Index offset, Index rows) {
    softmax_rows_backward(grad.data<T>() + offset, y.data<T>() + offset, rows, y.shape[-1], take_log,
                          out.data<T>() + offset);
  });
  return out;
}

}  // namespace pairgrad::kernels
