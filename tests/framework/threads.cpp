#include <mutex>
#include <set>
#include <thread>

#include "tests/support.hpp"

namespace {

// The identity, which shows each of its tiles to `forward` and, in the backward pass, to `backward`.
Tensor inspected(const Tensor& x, const std::function<void(const Tensor&)>& forward,
                 const std::function<void(const Tensor&)>& backward) {
  const auto rule = [=](const Tensor& grad, const pg::Call& call, pg::InputGradients& inputs) {
    backward(call.inputs[0]);
    inputs.add(0, grad);
  };
  return pg::dispatch({.name = "inspected",
                       .shape = x.shape(),
                       .forward = [=](pg::Call& call) { return forward(call.inputs[0]), call[0]; },
                       .rule = rule,
                       .tiling = {pg::element_wise}},
                      {x * 1});
}

void ignore(const Tensor& /*tile*/) {}

}  // namespace

TEST_SUITE_BEGIN("threads");

TEST_CASE("an exception on any thread reaches the caller, forward or backward, and the next step works") {
  const Threads four(4);
  const Tensor x = pg::arange(64) * 1.0;
  const pg::TilingScope scope({.rows = 1});
  for (const double fatal : {0, 37, 63}) {
    const auto check = [=](const Tensor& tile) { pg::require(tile.to_vector()[0] != fatal, "row {}", fatal); };
    CHECK_ERROR(gradient_of([&](auto& v) { return inspected(v, check, ignore); }, x), fmt::format("row {}", fatal));
    CHECK_ERROR(gradient_of([&](auto& v) { return inspected(v, ignore, check); }, x), fmt::format("row {}", fatal));
    CHECK(same_bits(gradient_of(pg::square, x), 2 * x));
  }
}

TEST_CASE("tiles run on as many threads as were set") {
  for (const int count : {16, 3, 1}) {
    const Threads threads(count);
    std::mutex mutex;
    std::set<std::thread::id> seen;
    const auto arrived = [&] {
      const std::lock_guard lock(mutex);
      seen.insert(std::this_thread::get_id());
      return std::ssize(seen);
    };
    const auto wait_for_all = [&](const Tensor& tile) {
      for (int wait = 0; tile.rank() == 3 && arrived() < count && wait < 10'000; ++wait)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    };
    pg::compute(inspected(pg::ones({256, 256, 32}), wait_for_all, ignore));
    CHECK(std::ssize(seen) == count);
  }
  CHECK_ERROR(pg::set_threads(0), "from 1 to 1024");
}

TEST_CASE("other threads can read deferred tensors, also those of a tape that goes on recording") {
  pg::Rng rng(0);
  const Tensor start = pg::randn({300, 300}, rng);
  const auto chain = [](bool shared, const Tensor& x) {
    std::vector<std::jthread> readers;
    Tensor y = x;
    for (int step = 0; step < 8; ++step) {
      y = pg::tanh(y * 0.9 + x);
      for (int i = 0; i < 2 && shared; ++i) readers.emplace_back([y] { y.at({0, 0}); });
    }
    return y;
  };
  CHECK(deviation(gradient_of([&](auto& x) { return chain(true, x); }, start),
                  gradient_of([&](auto& x) { return chain(false, x); }, start)) < 1e-6);

  Tensor left_behind;
  std::thread([&] { left_behind = pg::exp(start) * 2; }).join();
  CHECK(same_bits(left_behind, pg::exp(start) * 2));
}

TEST_CASE("kernels that share out large inputs agree with one thread") {
  pg::Rng rng(0);
  const Tensor x = pg::randn({4, 3, 130, 70}, rng, DType::float64);
  const auto everything = [](const Tensor& v) {
    const Tensor rows = pg::reshape(v, {-1, 70});
    const Tensor normed = pg::layer_norm(v, pg::select(rows, 0, 0), pg::select(rows, 0, 1));
    const Tensor bias = pg::unsqueeze(pg::einsum("bhqd,bhkd->hqk", v, normed) * 0.01, 0);
    const Tensor mixed = pg::linear(pg::attention(v, normed, v, {.bias = bias}), pg::slice(rows, 0, 0, 70));
    return pg::softmax(mixed, 2) * pg::max(mixed, 1, true) * pg::gather(v, 129 - pg::arange(130), 2);
  };
  const Threads one(1);
  const Tensor expected = gradient_of(everything, x);
  const Threads five(5);
  CHECK(deviation(gradient_of(everything, x), expected) < 1e-10);
}

TEST_CASE("one thread can evaluate a model while another trains it") {
  pg::Rng rng(0);
  const pg::PairBlock model = randomized(pg::PairBlock({.channels = 4, .heads = 2}, rng), rng);
  const Tensor pair = pg::randn({3, 3, 4}, rng);
  pg::Adam adam(model);
  std::atomic<bool> training = true;
  std::atomic<Index> evaluations = 0;
  bool stayed_finite = true;
  std::thread evaluator([&] {
    for (; training; ++evaluations) {
      const pg::TilingScope scope({.rows = evaluations % 2 * 4});
      stayed_finite = stayed_finite && all_finite(model(pair)) && !pg::weights_of(model).empty();
    }
  });
  for (int step = 0; step < 100 || evaluations < 100; ++step) {
    pg::Tape tape;
    adam.step(tape.backward(pg::mean(pg::square(model(pair)))));
    model.transition.transition1.bias.set_frozen(step % 2 == 0);
  }
  training = false;
  evaluator.join();
  CHECK(stayed_finite);
}

TEST_CASE("a rehearsal times the work by its tasks, and sixteen threads get two tasks each") {
  pg::Rng rng(0);
  const pg::Transition module({32}, rng);
  const Tensor x = pg::randn({128, 128, 32}, rng);
  const Threads many(16);
  const pg::Rehearsal rehearsal;
  pg::compute(module(x));
  REQUIRE(rehearsal.seconds_by_tasks.size() == 1);
  CHECK(rehearsal.seconds_by_tasks.begin()->first >= 32);
}

TEST_CASE("an embedding's gradient and an optimizer's step are the same on any number of threads") {
  for (const Index rows : {3, 5000}) {
    const auto trained = [&](int count) {
      const Threads threads(count);
      pg::Rng rng(0);
      const pg::Embedding table(rows, 20, rng);
      const pg::PairBlock block = randomized(pg::PairBlock({20}, rng), rng);
      const Tensor indices = pg::randint({4000}, rows, rng);
      pg::Adam adam(pg::Parameters(table, "table") + pg::Parameters(block, "block"), {.epsilon = 1});
      pg::Tape tape;
      const Tensor picked = pg::compute(table(indices));
      const pg::Gradients gradients = tape.backward(pg::sum(picked) + pg::mean(block(pg::ones({2, 2, 20}))));
      CHECK(pg::sum(gradients[table.embeddings]).item() == 4000 * 20);
      CHECK(gradients[table.embeddings].at({1, 7}) == pg::sum(indices == 1).item());
      adam.step(gradients);
      pg::NamedTensors weights = pg::weights_of(block);
      weights["table"] = table.embeddings.value();
      return weights;
    };
    CHECK(same_bits(trained(1), trained(5)));
  }
}

TEST_SUITE_END();
