#include "sampling.hpp"

#include <numeric>

#include "../ops.hpp"

namespace pairgrad {

// Fisher and Yates's shuffle. That of the standard library differs between its makers.
Tensor randperm(Count count, Rng& rng) {
  require(count >= 0, "randperm: the count must not be negative, but is {}", count);
  const kernels::Array result = kernels::empty({count}, DType::int64);
  auto* order = result.data<Index>();
  std::iota(order, order + count, 0);
  std::vector<std::uint64_t> words(count);
  rng.fill(words);
  // A remainder of 64 bits favours the low positions by less than count / 2^64.
  for (Index i = count - 1; i > 0; --i) std::swap(order[i], order[words[i] % (i + 1)]);
  return result;
}

Tensor multinomial(const Tensor& weights, Count count, Flag replacement, Rng& rng) {
  require(weights.rank() > 0 && count >= 0, "multinomial: cannot draw {} positions from weights {}", count,
          weights.shape());
  const Tensor w = cast(detail::constant(weights), DType::float64);
  require(all(w >= 0 && w * 0 == 0).item() != 0,
          "multinomial: a weight is negative, infinite or NaN; pass logits through softmax");
  const Index needed = replacement ? 1 : std::max<Index>(1, count);
  require(all(sum(w > 0, -1) >= needed).item() != 0, "multinomial: each row of the weights {} needs {} or more above 0",
          weights.shape(), needed);
  const Shape shape = w.shape().before(-1) + Shape{count};
  if (shape.elements() == 0) return zeros(shape, DType::int64);

  // Let each position wait a random time, at a rate that is its weight. They then arrive in the order of the draws.
  if (!replacement) return topk(w / (0x1p-60 - log1p(-rand(w.shape(), rng, DType::float64))), count).indices;

  // Each position owns a stretch of the running sum as long as its weight, and a uniform number lands in one.
  const std::vector<double> sums = cumsum(w / max(w, -1, true), -1).to_vector();
  std::vector<Index> draws(shape.elements());
  for (Index i = 0, n = w.shape()[-1]; i < std::ssize(draws); ++i) {
    const double* row = &sums[i / count * n];
    draws[i] = std::lower_bound(row, row + n, (1 - rng.uniform()) * row[n - 1]) - row;
  }
  return tensor(draws, shape);
}

}  // namespace pairgrad
