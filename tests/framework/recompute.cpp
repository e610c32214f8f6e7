#include <thread>

#include "tests/support.hpp"

namespace {

// The output and the gradients of a pass through a pair stack with dropout.
pg::NamedTensors pass(const pg::PairStack& stack, const Tensor& input) {
  pg::Rng rng(5);
  pg::Tape tape;
  const Tensor pair = tape.watch(input);
  const Tensor output = stack(pair, {}, &rng);
  pg::NamedTensors results{{"output", output}, {"next number", pg::rand({}, rng)}};
  const pg::Gradients gradients = tape.backward(pg::sum(output * input));
  results["input"] = gradients[pair];
  for (const pg::Member& member : pg::Members(stack)) results[member.path] = gradients[*member.parameter];
  return results;
}

pg::PairStack small_stack(pg::Rng& rng) {
  return randomized(pg::PairStack({.blocks = 2, .block = {.channels = 8}}, rng), rng);
}

}  // namespace

TEST_SUITE_BEGIN("threads");

TEST_CASE("recomputed blocks see the forward pass's dropout, whatever the tiles and threads") {
  pg::Rng rng(0);
  pg::PairStack stack = pg::cast(small_stack(rng), DType::float64);
  const Tensor pair = pg::randn({2, 5, 5, 8}, rng, DType::float64);
  const pg::NamedTensors kept = pass(stack, pair);
  stack.recomputes = true;
  for (const int threads : {1, 3}) {
    for (const pg::Tiling tiling : {pg::Tiling{}, {.rows = 3}, {.rows = 2, .lean_above_bytes = 0}}) {
      const Threads count(threads);
      const pg::TilingScope scope(tiling);
      for (const auto& [name, value] : pass(stack, pair)) CHECK(deviation(value, kept.at(name)) < 1e-10);
    }
  }
}

TEST_CASE("recompute outlives its arguments, keeps no intermediate result, and notices a changed parameter") {
  pg::Rng rng(0);
  static std::weak_ptr<std::byte> intermediate;
  const auto function = [](const pg::Linear& layer, const Tensor& x) {
    const Tensor hidden = pg::tanh(layer(x));
    intermediate = hidden.array().memory;
    return std::pair{hidden * x, x};
  };
  const pg::Linear layer(3, 3, rng);
  const auto outer = [&](const Tensor& x) {
    const auto [product, same] = pg::recompute(function, pg::Linear(layer), x * 2);
    CHECK(intermediate.expired());
    return product + same;
  };
  CHECK(pg::gradcheck(outer, pg::randn({2, 3}, rng)));

  pg::Tape tape;
  const Tensor loss = pg::sum(pg::recompute(layer, pg::ones({3})));
  layer.bias.assign(pg::ones({3}));
  CHECK_ERROR(tape.backward(loss), "changed after the forward pass");
}

TEST_CASE("the same thread count gives the same bits, also beside another user's thread") {
  const Threads three(3);
  pg::Rng rng(0);
  const std::array stacks{small_stack(rng), small_stack(rng)};
  const Tensor pair = pg::randn({48, 48, 8}, rng);
  const std::array alone{pass(stacks[0], pair), pass(stacks[1], pair)};
  for (int round = 0; round < 3; ++round) {
    pg::NamedTensors other;
    std::thread thread([&] { other = pass(stacks[1], pair); });
    CHECK(same_bits(pass(stacks[0], pair), alone[0]));
    thread.join();
    CHECK(same_bits(other, alone[1]));
  }
}

TEST_CASE("drawing from a shared Rng inside recompute throws") {
  static pg::Rng shared(0);
  const auto noisy = [](const Tensor& x) { return pg::dropout(x, 0.5, &shared); };
  const auto nested = [](const Tensor& x) { return pg::recompute(pg::Dropout(0.5), x, &shared); };
  const Tensor x = pg::ones({4, 2});
  CHECK_ERROR(pg::recompute(noisy, x), "draw outside");
  CHECK_ERROR(pg::recompute(nested, x), "draw outside");
  CHECK(noisy(x).shape() == x.shape());
}

TEST_CASE("a tensor that leaks out of recompute is refused, not taken for a constant") {
  static Tensor leaked;
  const auto leaking = [](const Tensor& x) { return leaked = x * x; };
  const auto with_leak = [&](const Tensor& x) {
    const Tensor result = pg::recompute(leaking, x);
    return result + leaked;
  };
  CHECK_ERROR(gradient_of(with_leak, pg::ones({1, 2})), "without being returned");
}

TEST_CASE("a mask stays a constant, or stays omitted, on its way through recompute") {
  const auto both = [](const Tensor& x, const Tensor& mask) { return std::pair{x * 2, mask}; };
  pg::Tape tape;
  const Tensor x = tape.watch(pg::ones({3, 2}));
  CHECK(!pg::is_tracked(pg::recompute(both, x, pg::ones({3, 1})).second));
  const auto [doubled, omitted] = pg::recompute(both, x, Tensor{});
  CHECK(!omitted.defined());
  CHECK(same_bits(tape.backward(pg::sum(doubled))[x], pg::full({3, 2}, 2)));
}

TEST_CASE("recompute raises no alarm if an argument waits in its first run and is ready in its second") {
  pg::Rng rng(0);
  const Tensor x = pg::randn({96, 96, 16}, rng);
  const auto function = [](const Tensor& v) { return pg::sum(pg::contiguous(v), {0, 1}); };
  const Tensor gradient = gradient_of([&](auto& v) { return pg::recompute(function, pg::tanh(v)); }, x);
  CHECK(deviation(gradient, gradient_of(pg::tanh, x)) < 1e-6);
}

TEST_SUITE_END();
