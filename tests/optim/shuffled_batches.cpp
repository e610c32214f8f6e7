#include "tests/support.hpp"

namespace {

std::vector<Index> epoch_of(const pg::ShuffledBatches& batches, Index epoch) {
  std::vector<Index> order;
  for (Index i = 0; i < batches.per_epoch(); ++i) {
    for (const Index example : batches[epoch * batches.per_epoch() + i]) order.push_back(example);
  }
  return order;
}

}  // namespace

TEST_CASE("each epoch visits every example once, in an order that the seed and the epoch decide") {
  for (const Index examples : {1, 2, 7, 64, 1001}) {
    std::set<std::vector<Index>> orders;
    for (const std::uint64_t seed : {0, 1, 2}) {
      for (const Index epoch : {0, 1, 2}) {
        std::vector<Index> order = epoch_of(pg::ShuffledBatches(examples, {.batch_size = 8, .seed = seed}), epoch);
        CHECK(order == epoch_of(pg::ShuffledBatches(examples, {.seed = seed}), epoch));
        orders.insert(order);
        std::sort(order.begin(), order.end());
        CHECK(order == pg::arange(examples).to_vector<Index>());
      }
    }
    CHECK((examples < 64 || orders.size() == 9));
  }
}

TEST_CASE("all orders are equally likely") {
  std::map<std::vector<Index>, double> counts;
  for (Index epoch = 0; epoch < 24'000; ++epoch) ++counts[epoch_of(pg::ShuffledBatches(5), epoch)];
  REQUIRE(counts.size() == 120);
  double chi_square = 0;
  for (const auto& [order, count] : counts) chi_square += std::pow(count - 200, 2) / 200;
  CHECK(chi_square < 119 + 4 * std::sqrt(2 * 119));  // Four standard deviations above its mean
}

TEST_CASE("an epoch's last batch is smaller, or is dropped") {
  CHECK(pg::ShuffledBatches(10, {.batch_size = 4})[5].size() == 2);
  const pg::ShuffledBatches whole(10, {.batch_size = 4, .drop_last = true});
  CHECK(whole.per_epoch() == 2);
  CHECK(whole[2] == pg::ShuffledBatches(10, {.batch_size = 4})[3]);
  CHECK_ERROR(pg::ShuffledBatches(3, {.batch_size = 4, .drop_last = true}), "leaves no batch");
  CHECK_ERROR(pg::ShuffledBatches(0), "must be positive");
  CHECK_ERROR(pg::ShuffledBatches(3, {.batch_size = 0}), "must be positive");
  CHECK_ERROR(whole[-1], "count from 0");
}

TEST_CASE("a run of bare parameters that stops within an epoch resumes to the same bits") {
  const TemporaryFolder folder;
  const auto run = [&](const char* name, Index steps, pg::ExistingRun existing) {
    pg::ParameterList line{pg::Parameter(pg::ones({}))};
    pg::Adam adam({line[0]});
    const pg::ShuffledBatches batches(23, {.batch_size = 4});
    const auto loss = [&](Index batch, pg::Rng&) { return pg::sum(pg::sin(line[0] * pg::tensor(batches[batch]))); };
    pg::train(line, adam, loss, {.out = folder / name, .existing = existing, .steps = steps, .show_progress = false});
    return read_text(folder / name / "checkpoint.safetensors");
  };
  run("stopped", 8, pg::ExistingRun::refuse);
  CHECK(run("stopped", 20, pg::ExistingRun::resume) == run("unbroken", 20, pg::ExistingRun::refuse));
}
