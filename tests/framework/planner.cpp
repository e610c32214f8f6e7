#include "tests/support.hpp"

namespace {

double bytes_of(const Tensor& x) { return static_cast<double>(x.size() * pg::size_of(x.dtype())); }

// Written with every step named and still in scope when the pass ends.
double plain_attention_pass(const Tensor& input, bool reads_first) {
  pg::Tape tape;
  const Tensor x = tape.watch(input);
  const Tensor heads = pg::reshape(pg::layer_norm(x), x.shape().before(-1) + Shape{2, 4});
  const Tensor logits = pg::einsum("...qhd,...khd->...hqk", heads, pg::tanh(heads)) / 2;
  const Tensor weights = pg::softmax(logits);
  const Tensor attended = pg::einsum("...hqk,...khd->...qhd", weights, heads);
  const Tensor loss = pg::mean(pg::square(attended)) + pg::mean(pg::max(weights, -1));
  if (reads_first) loss.item();
  return tape.backward(loss).loss();
}

}  // namespace

TEST_CASE("a pair block's peak is bounded, and does not fall as it grows" * doctest::test_suite("slow")) {
  pg::Rng rng(0);
  const pg::PairBlock block({32}, rng);
  const pg::TilingScope scope({.lean_above_bytes = 40 << 20});
  double previous = 0;
  // Powers of two, since the memory held also counts up to a quarter more for the sizes that blocks come in.
  for (const Index n : {32, 64, 128, 256}) {
    const Tensor pair = pg::randn({n, n, 32}, rng);
    const double peak = peak_bytes([&] { gradient_of([&](auto& x) { return block(x, {}, &rng); }, pair); });
    CHECK_MESSAGE(peak >= previous, n);
    previous = peak;
    if (n == 256) CHECK(peak <= 21 * bytes_of(pair));
  }
}

#ifndef __SANITIZE_ADDRESS__  // Freed blocks are not kept there, so no peak shows.
TEST_CASE("a tape fills its budget, whatever that is, and so has no cliff") {
  pg::Rng rng(0);
  const pg::Transition module({32}, rng);
  const Tensor x = pg::randn({256, 256, 32}, rng);
  const auto peak_with = [&](Index budget) {
    const pg::TilingScope scope({.lean_above_bytes = budget});
    return peak_bytes([&] { gradient_of(module, x); });
  };
  const double least = peak_with(0);
  for (const Index budget : {5 << 20, 15 << 20, 25 << 20}) {
    CHECK(peak_with(budget) - least == doctest::Approx(budget).epsilon(0.1));
  }
}
#endif

TEST_CASE("without a tape, 48 blocks take about the memory of one" * doctest::test_suite("slow")) {
  pg::Rng rng(0);
  const Tensor pair = pg::randn({128, 128, 16}, rng);
  const auto peak_for = [&](Index blocks) {
    const pg::PairStack stack({blocks, {16}}, rng);
    return peak_bytes([&] { pg::compute(stack(pair)); });
  };
  CHECK(peak_for(48) <= peak_for(1) + 1.5 * bytes_of(pair));
}

TEST_CASE("logits and outer products are never held whole, even if they have names") {
  pg::Rng rng(0);
  const pg::TilingScope scope({.lean_above_bytes = 0});
  for (const Shape& shape : {Shape{2048, 8}, {2, 1448, 8}, {128, 181, 8}}) {
    const Tensor x = pg::randn(shape, rng);
    const double logits = bytes_of(x) / 4 * static_cast<double>(shape[-2]);
    for (const bool reads_first : {false, true}) {
      CHECK_MESSAGE(peak_bytes([&] { plain_attention_pass(x, reads_first); }) < logits / 2, shape);
    }
  }
  const pg::OuterProductMean module({8, 16, 4}, rng);
  const Tensor msa = pg::randn({8, 160, 8}, rng);
  const auto pass = [&] { gradient_of([&](auto& x) { return module(x, pg::ones({8, 160})); }, msa); };
  CHECK(peak_bytes(pass) < 160 * 160 * 16 * 16);
}

TEST_CASE("a loop that never reads its result stays in flat memory") {
  const Tensor x = pg::ones({256, 2048});
  const auto peak_for = [&](int steps, bool fresh_inputs) {
    return peak_bytes([&] {
      Tensor total = x;
      for (int step = 0; step < steps; ++step) total = total + (fresh_inputs ? pg::ones(x.shape()) : total * 0);
      CHECK(total.at({3, 5}) == (fresh_inputs ? steps + 1 : 1));
    });
  };
  for (const bool fresh_inputs : {false, true})
    CHECK(peak_for(2000, fresh_inputs) <= 1.1 * peak_for(500, fresh_inputs));
}

TEST_CASE("reading a loop's result on each turn does not run the earlier turns again and again") {
  class Runs final : pg::Observer {
    void finished(std::string_view operation, bool /*backward*/, const Tensor& result) override {
      if (operation == "tanh") elements += result.size();
    }

   public:
    Index elements = 0;
  } runs;
  const Threads one(1);
  Tensor x = pg::ones({800, 800});
  for (int step = 0; step < 40; ++step) {
    x = pg::tanh(x + 1);
    pg::sum(x * x).item();
  }
  CHECK(runs.elements <= 2 * 40 * x.size());
}

TEST_CASE("an operation waits until it is read, but checks its shapes and takes its inputs at the call") {
  const pg::Parameter weight(pg::ones({800, 800}));
  Regions regions;
  const Tensor doubled = pg::exp(weight * 0) + weight;
  CHECK_ERROR(doubled + pg::ones({7}), "shapes [800, 800] and [7] do not broadcast");
  weight.assign(pg::zeros({800, 800}));
  CHECK(regions.count == 0);
  CHECK(pg::compute(doubled).at({1, 2}) == 2);
  CHECK(doubled.at({0, 0}) == 2);
  CHECK(regions.count == 1);
}

TEST_CASE("a step has the same bits whether or not an earlier one has read its data") {
  pg::Rng rng(0);
  const Tensor raw = pg::randn({700, 128}, rng);
  const pg::Linear teacher(128, 512, rng);
  const pg::Linear student(128, 1, rng);
  const auto gradient_with = [&](const Tensor& target) {
    pg::Tape tape;
    return tape.backward(pg::squared_error(student(raw), target))[student.weights];
  };
  const auto target = [&] { return pg::mean(teacher(raw), -1, true); };
  CHECK(same_bits(gradient_with(target()), gradient_with(pg::compute(target()))));
}

TEST_CASE("dropout's factors are independent along every axis, and differ from one draw to the next") {
  pg::Rng rng(0);
  const Tensor first = pg::dropout_mask({300, 400}, 0.5, rng) - 1;
  const Tensor second = pg::dropout_mask({300, 400}, 0.5, rng) - 1;
  const auto is_small = [](const Tensor& x) { return std::abs(pg::mean(x).item()) < 0.012; };
  CHECK(is_small(first));
  CHECK(is_small(first * second));
  for (const int axis : {0, 1}) CHECK(is_small(pg::slice(first, axis, 1) * pg::slice(first, axis, 0, -1)));

  const auto drawn = [] {
    pg::Rng same(1);
    return pg::dropout_mask({5, 70, 400}, 0.25, same);
  };
  const pg::TilingScope scope({.rows = 333});
  CHECK(same_bits(drawn() * 1, drawn()));
  CHECK(is_small(drawn() - 1));
}
