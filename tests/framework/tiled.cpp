#include <mutex>
#include <set>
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

TEST_CASE("tiled gives the values and gradients of the plain function, whatever the tiles and the layout") {
  pg::Rng rng(0);
  const pg::Linear layer(3, 4, rng);
  const Tensor pair = pg::randn({2, 7, 6, 3}, rng);
  const Tensor shift = pg::randn({4}, rng);
  const auto model = [&](bool tiles, const Tensor& x, const Tensor& leaf) {
    const Tensor captured = pg::exp(leaf);
    const auto function = [&](const Tensor& rows, const Tensor& same, const Tensor& omitted) {
      const Tensor nested = pg::tiled([&](const Tensor& inner) { return layer(inner) * captured; }, rows);
      return std::tuple{pg::tanh(nested), pg::sum(same, -1), rows > 0, omitted.defined() ? omitted : rows,
                        pg::exp(rows)};
    };
    const Tensor turned = pg::transpose(x, 1, 2);
    const auto [first, sums, signs, unchanged, unused] =
        tiles ? pg::tiled(function, turned, turned, Tensor{}) : function(turned, turned, {});
    return std::vector{first, sums, signs * unchanged};
  };
  for (const int threads : {1, 4}) {
    for (const Index rows : {0, 1, 3, 5, 100}) {
      const Threads count(threads);
      const pg::TilingScope scope({.rows = rows});
      for (int i = 0; i < 3; ++i) CHECK(deviation(model(true, pair, shift)[i], model(false, pair, shift)[i]) < 1e-6);
      CHECK(pg::gradcheck(model, true, pair, shift));
    }
  }
}

TEST_CASE("tiled takes inputs with no rows, one row, or several kept axes") {
  const auto twice = [](const Tensor& rows) { return 2 * rows; };
  for (const Shape& shape : {Shape{0, 3}, {3}, {2, 0, 3}, {4, 0}}) {
    CHECK(same_bits(gradient_of([&](auto& x) { return pg::tiled(twice, x); }, pg::ones(shape)), pg::full(shape, 2)));
  }
  CHECK(same_bits(pg::tiled<2>(
                      [](auto& rows) {
                        return pg::sum(rows, {1, 2});
                      },
                      pg::ones({5, 2, 3})),
                  pg::full({5}, 6)));
  CHECK(same_bits(pg::tiled<0>(twice, pg::ones({5, 2})), pg::full({5, 2}, 2)));
}

TEST_CASE("tiled refuses what it cannot cut or put together") {
  const pg::TilingScope scope({.rows = 4});
  const Tensor x = pg::ones({3, 3, 3});
  CHECK_ERROR(pg::tiled([](auto& rows) { return pg::sum(rows, 0, true); }, pg::ones({8, 3})),
              "got 4 rows but returned shape [1, 3]");
  CHECK_ERROR(pg::tiled([](auto& rows) { return pg::matmul(rows, pg::transpose(rows)); }, x), "for one tile");
  CHECK_ERROR(pg::tiled(std::multiplies{}, x, pg::ones({3, 3})), "unsqueeze");
  CHECK_ERROR(pg::tiled<4>(pg::exp, x), "last axes");
}

TEST_CASE("an exception on any thread reaches the caller, forward or backward, and the next step works") {
  const Threads four(4);
  const pg::TilingScope scope({.rows = 1});
  const Tensor x = pg::unsqueeze(pg::arange(64) * 1.0, 1);
  for (const double fatal : {0, 37, 63}) {
    const auto check = [=](const Tensor& row) { pg::require(row.item() != fatal, "row {}", fatal); };
    const auto forward = [&](const Tensor& row) { return check(row), row * 2; };
    const auto backward = [&](const Tensor& row) {
      return pg::record("fails", row, {row}, [=](auto&, auto&) { check(row); });
    };
    CHECK_ERROR(gradient_of([&](auto& v) { return pg::tiled(forward, v); }, x), fmt::format("row {}", fatal));
    CHECK_ERROR(gradient_of([&](auto& v) { return pg::tiled(backward, v); }, x), fmt::format("row {}", fatal));
    CHECK(same_bits(gradient_of([](auto& v) { return pg::tiled(pg::square, v); }, x), 2 * x));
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
    pg::tiled(
        [&](const Tensor& rows) {
          for (int wait = 0; arrived() < count && wait < 10'000; ++wait)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
          return rows;
        },
        pg::ones({128, 128, 32}));
    CHECK(std::ssize(seen) == count);
  }
  CHECK_ERROR(pg::set_threads(0), "from 1 to 1024");
}

TEST_CASE("drawing from a shared Rng inside tiled or recompute throws") {
  static pg::Rng shared(0);
  const auto noisy = [](const Tensor& x) { return pg::dropout(x, 0.5, &shared); };
  const auto with_rng = [](const Tensor& x, pg::Rng* rng) { return pg::dropout(x, 0.5, rng); };
  const Tensor x = pg::ones({4, 2});
  CHECK_ERROR(pg::tiled(noisy, x), "draw outside");
  CHECK_ERROR(pg::recompute(noisy, x), "draw outside");
  CHECK_ERROR(pg::tiled([&](auto& rows) { return pg::recompute(with_rng, rows, &shared); }, x), "draw outside");
  CHECK(noisy(x).shape() == x.shape());
}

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

TEST_CASE("kernels that share out large inputs agree with one thread") {
  pg::Rng rng(0);
  const Tensor x = pg::randn({4, 3, 130, 70}, rng, DType::float64);
  const auto everything = [](const Tensor& v) {
    const Tensor rows = pg::reshape(v, {-1, 70});
    const Tensor normed = pg::layer_norm(v, pg::select(rows, 0, 0), pg::select(rows, 0, 1));
    const Tensor bias = pg::einsum("bhqd,bhkd->hqk", v, normed) * 0.01;
    const Tensor mixed = pg::linear(pg::attention(v, normed, v, bias), pg::slice(rows, 0, 0, 70));
    return pg::softmax(mixed, 2) * pg::max(mixed, 1, true) * pg::gather(v, 129 - pg::arange(130), 2);
  };
  const Threads one(1);
  const Tensor expected = gradient_of(everything, x);
  const Threads five(5);
  CHECK(deviation(gradient_of(everything, x), expected) < 1e-10);
}

TEST_CASE("a tensor that leaks out of tiled or recompute is refused, not taken for a constant") {
  static Tensor leaked;
  const auto leaking = [](const Tensor& x) { return leaked = x * x; };
  const auto with_leak = [](const Tensor& result) { return result + leaked; };
  const Tensor x = pg::ones({1, 2});
  CHECK_ERROR(gradient_of([&](auto& v) { return with_leak(pg::tiled(leaking, v)); }, x), "without being returned");
  CHECK_ERROR(gradient_of([&](auto& v) { return with_leak(pg::recompute(leaking, v)); }, x), "without being returned");
}

TEST_CASE("a mask stays a constant, or stays omitted, on its way through tiled and recompute") {
  const auto both = [](const Tensor& x, const Tensor& mask) { return std::pair{x * 2, mask}; };
  pg::Tape tape;
  const Tensor x = tape.watch(pg::ones({3, 2}));
  CHECK(!pg::is_tracked(pg::tiled(both, x, pg::ones({3, 1})).second));
  CHECK(!pg::is_tracked(pg::recompute(both, x, pg::ones({3, 1})).second));
  const auto [doubled, omitted] = pg::recompute(both, x, Tensor{});
  CHECK(!omitted.defined());
  CHECK(same_bits(tape.backward(pg::sum(doubled))[x], pg::full({3, 2}, 2)));
}

TEST_CASE("lean takes an Rng that it does not draw from, at any size") {
  pg::Rng rng(0);
  const pg::TilingScope scope({.lean_above_bytes = 0});
  const auto undropped = [](pg::Rng* random, const Tensor& x) { return pg::dropout(x, 0, random); };
  CHECK(same_bits(pg::tiled(pg::lean(undropped, &rng), pg::ones({3, 2})), pg::ones({3, 2})));
}

TEST_SUITE_END();
