#include "tests/support.hpp"

TEST_CASE("randperm gives each order equally often") {
  pg::Rng rng(0);
  std::map<std::vector<Index>, int> counts;
  for (int trial = 0; trial < 6000; ++trial) ++counts[pg::randperm(3, rng).to_vector<Index>()];
  CHECK(counts.size() == 6);
  for (const auto& [order, count] : counts) CHECK(std::abs(count - 1000) < 100);
}

TEST_CASE("multinomial draws in proportion to the weights") {
  pg::Rng rng(0);
  const Tensor weights = pg::tensor({0, 1, 0, 3, 6, 0});
  const auto shares = [](const Tensor& draws) { return pg::mean(pg::one_hot(draws, 6), 0); };
  CHECK(deviation(shares(pg::multinomial(weights, 40000, true, rng)), weights / 10) < 0.01);
  const Tensor pairs = pg::multinomial(pg::broadcast_to(weights, {40000, 6}), 2, rng);
  CHECK(deviation(shares(pg::select(pairs, 1, 0)), weights / 10) < 0.01);
  // The second is drawn from what the first has left.
  CHECK(deviation(shares(pg::select(pairs, 1, 1)),
                  pg::tensor({0., 0.3 / 7 + 0.6 / 4, 0., 0.3 / 9 + 1.8 / 4, 0.6 / 9 + 1.8 / 7, 0.})) < 0.01);
  CHECK(pg::all(pg::gather(weights, pairs) > 0).item() == 1);
  CHECK_ERROR(pg::multinomial(weights, 4, rng), "needs 4 or more above 0");
  CHECK_ERROR(pg::multinomial(weights * 0, 4, true, rng), "needs 1 or more above 0");
}
