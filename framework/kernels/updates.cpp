#include "updates.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "../runtime/threads.hpp"

namespace pairgrad::kernels {
namespace {

// Large blocks start on huge pages, so one position in several of them competes for the same part of the cache.
// Starting each a few lines further in, by its `place` among them, saves a fifth of Adam's step.
Array staggered_like(const Array& x, Index place) {
  const Index skipped = x.size() < (1 << 21) ? 0 : 272 * place;
  return reshape(slice(empty({skipped + x.size()}, x.dtype), 0, skipped, x.size()), x.shape);
}

// Returns the values of `x` densely, and leaves in `x` the memory for its next ones: the same, if that is writable.
Array renew(Array& x, Index place = 0) {
  const bool in_place = is_writable(x);
  Array old = contiguous(x);
  if (!in_place) x = staggered_like(x, place);
  return old;
}

}  // namespace

// In pieces of a fixed size, so that the sum does not depend on the threads.
double sum_of_squares(const Array& x) {
  constexpr Index piece = 16384;
  const Array dense = contiguous(x);
  std::vector<double> totals(divide_up(x.size(), piece));
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(x.size(), piece, [&](Index first, Index end) {
      totals[first / piece] = routines<T>().sum_of_squares(dense.data<T>() + first, end - first);
    });
  });
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

double descend(const Descent& step, const Array& gradient, const std::array<Array*, 3>& state) {
  const Array dense = contiguous(gradient);
  std::array<Array, 3> old, next;
  for (Index i = 0; i < std::ssize(state) && state[i]; ++i) {
    old[i] = renew(*state[i], i);
    next[i] = *state[i];
  }
  const Index piece = rows_per_task(gradient.size(), 1);
  std::vector<double> largest(gradient.size() / piece + 1);
  with_float_type(gradient.dtype, [&]<class T>() {
    parallel_pieces(gradient.size(), piece, [&](Index first, Index end) {
      const auto at = [first](const Array& x) { return x.defined() ? x.data<T>() + first : nullptr; };
      const auto all = [&](const std::array<Array, 3>& x) { return std::array{at(x[0]), at(x[1]), at(x[2])}; };
      largest[first / piece] = routines<T>().descend(step, end - first, at(dense), all(old), all(next));
    });
  });
  return *std::max_element(largest.begin(), largest.end());
}

// Each result is a sum of at most four products of three of these numbers, and float32 reaches 3e38.
bool stays_finite(const Descent& step, bool is_adam, double largest) {
  const std::array factors{largest,    step.rate * step.mean_correction, step.decay,
                           step.beta1, step.square_correction,           is_adam ? 1 / step.epsilon : 0};
  return std::all_of(factors.begin(), factors.end(), [](double factor) { return factor <= 1e12; });
}

void move_towards(const Array& target, double share, Array& x) {
  const Array dense = contiguous(target);
  const Array old = renew(x);
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(x.size(), rows_per_task(x.size(), 1), [&](Index first, Index end) {
      routines<T>().move_towards(dense.data<T>() + first, static_cast<T>(share), end - first, old.data<T>() + first,
                                 x.data<T>() + first);
    });
  });
}

}  // namespace pairgrad::kernels
