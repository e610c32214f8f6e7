#include "tests/support.hpp"

namespace {

// Checks a parameter's spread, and how far out its values go in units of that.
void check_spread(const Tensor& x, double deviation, double least_reach, double most_reach) {
  CHECK(std::abs(pg::mean(x).item()) < 0.15 * deviation);
  CHECK(std::abs(std::sqrt(pg::mean(x * x).item()) / deviation - 1) < 3 / std::sqrt(x.size()));
  const double reach = pg::max(pg::abs(x)).item() / deviation;
  CHECK((reach > least_reach && reach <= most_reach));
}

void check_initial_values(const pg::Members& module, bool zero_init) {
  for (const pg::Member& member : module) {
    const auto is = [&](std::initializer_list<const char*> endings) {
      return std::any_of(endings.begin(), endings.end(),
                         [&](const char* ending) { return member.path.ends_with(ending); });
    };
    const Tensor x = member.value();
    const bool final = is({"_gate/weights", "/gate/weights", "gating_linear/weights", "output_projection/weights",
                           "transition2/weights", "output_w"});
    INFO(member.path);
    if (is({"scale", "gate/bias", "gating_linear/bias", "gating_b"})) {
      CHECK(same_bits(x, pg::ones_like(x)));
    } else if (is({"bias", "offset", "output_b", "gating_w"}) || (final && zero_init) ||
               member.path == "gate/weights") {
      CHECK(same_bits(x, pg::zeros_like(x)));
    } else if (is({"_w"})) {
      check_spread(x, std::sqrt(2.0 / (128 + 128)), 1.7, 1.7321);
    } else if (is({"feat_2d_weights", "embeddings"})) {
      check_spread(x, is({"embeddings"}) ? 1 : std::sqrt(1.0 / 128), 2.3, 6);
    } else {
      check_spread(x, std::sqrt((is({"transition1/weights"}) ? 2.0 : 1.0) / static_cast<double>(x.shape()[0])), 2.2,
                   2.2738);
    }
  }
}

}  // namespace

TEST_CASE("modules start from AlphaFold's initial values") {
  pg::Rng rng(0);
  for (const bool zero_init : {true, false}) {
    for (const bool fused : {true, false})
      check_initial_values(pg::PairBlock({.channels = 128, .fused = fused, .zero_init = zero_init}, rng), zero_init);
  }
  check_initial_values(pg::SelfAttention({.channels = 128}, rng), true);
  check_initial_values(pg::Embedding(100, 128, rng), true);
  const Tensor pair = pg::randn({3, 3, 8}, rng);
  CHECK(same_bits(pg::PairStack({2, {8}}, rng)(pair), pair));
  CHECK(pg::weights_of(pg::LayerNorm(4, {.scale = false})).size() == 1);
  CHECK(same_bits(pg::Linear(2, 3, rng, {.initial_bias = 0.5}).bias, pg::full({3}, 0.5)));
}

TEST_CASE("every module passes gradcheck, over 100 seeds" * doctest::test_suite("slow")) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    INFO("seed ", seed);
    pg::Rng rng(seed);
    const pg::GradcheckOptions options{.seed = seed};
    const pg::TilingScope scope({.rows = seed % 4 == 0 ? 5 : 0, .lean_above_bytes = seed % 8 == 0 ? 0 : 1 << 20});
    const Index c = 4;
    const Tensor pair = pg::randn(seed % 5 == 0 ? Shape{2, 3, 3, c} : Shape{3, 3, c}, rng);
    const Tensor mask = pg::cast(pg::rand(pair.shape().before(-1), rng) < 0.7, DType::float32);
    const bool odd = seed % 2 == 1;
    const bool other = seed / 2 % 2 == 1;
    CHECK(pg::gradcheck(options, pg::Linear(c, 3, rng, {.bias = odd}), pair));
    CHECK(pg::gradcheck(options, pg::LayerNorm(c, {odd, other}), pair));
    CHECK(pg::gradcheck(options, pg::Dropout(0.3, {-2}), pair, &rng));
    CHECK(pg::gradcheck(options, pg::Embedding(5, c, rng), pg::randint({2, 3}, 5, rng)));
    CHECK(pg::gradcheck(options, pg::Transition({c}, rng), pair));
    CHECK(pg::gradcheck(
        options,
        pg::TriangleMultiplication({c, 3, odd ? pg::Direction::incoming : pg::Direction::outgoing, other}, rng), pair,
        mask));
    CHECK(pg::gradcheck(options, pg::TriangleAttention({c, 2, odd ? pg::Node::ending : pg::Node::starting}, rng), pair,
                        mask));
    CHECK(pg::gradcheck(options, pg::SelfAttention({c, 2, odd, other}, rng), pair, mask, &rng));
    const pg::GatedAttention gated({.query_channels = c, .heads = 2, .gating = odd}, rng);
    const auto attend = [&](const Tensor& query, const Tensor& memory, const Tensor& bias) {
      return gated(query, memory, {.bias = bias, .key_mask = mask});
    };
    CHECK(pg::gradcheck(options, attend, pair, 2 * pair, pg::randn(pair.shape().before(-3) + Shape{1, 2, 3, 3}, rng)));
    CHECK(pg::gradcheck(options, pg::OuterProductMean({c, 2, 3, odd, other}, rng), pair, mask));
    CHECK(pg::gradcheck(options, pg::Conv2d(c, 2, odd ? 3 : 2, rng, {.dilation = other ? 2 : 1}), pair, mask));
    const pg::PairBlockOptions block{.channels = c, .heads = 2, .factor = 2, .fused = other};
    CHECK(pg::gradcheck(options, pg::PairBlock(block, rng), pair, mask));
    CHECK(pg::gradcheck(options, pg::PairStack({seed % 10 < 2 ? 2 : 1, block, odd}, rng), pair, mask, &rng));
  }
}

TEST_CASE("padding, batching and the type of the mask change nothing") {
  pg::Rng rng(0);
  const pg::PairBlock block = randomized(pg::PairBlock({8}, rng), rng);
  const Tensor batch = pg::randn({2, 3, 7, 7, 8}, rng);
  const Tensor lengths = pg::tensor({{7, 4, 1}, {2, 7, 5}});
  const Tensor present = pg::arange(7) < pg::unsqueeze(lengths, -1);
  const Tensor mask = pg::unsqueeze(present, -1) && pg::unsqueeze(present, -2);
  const Tensor padded = pg::where(pg::unsqueeze(mask, -1), batch, 1000 * batch);
  const Tensor together = block(padded, mask);
  for (Index i = 0; i < 6; ++i) {
    const auto length = static_cast<Index>(lengths.at({i / 3, i % 3}));
    const auto real = [&](const Tensor& x) {
      return pg::slice(pg::slice(pg::select(pg::select(x, 0, i / 3), 0, i % 3), 0, 0, length), 1, 0, length);
    };
    CHECK(deviation(real(together), block(real(batch))) < 1e-5);
  }
  for (const DType dtype : {DType::int64, DType::float32, DType::float64})
    CHECK(same_bits(block(padded, pg::cast(mask, dtype)), together));
  CHECK(same_bits(block(batch, pg::ones({1, 1, 7, 7})), block(batch)));
  for (const Shape& shape : {Shape{0, 3, 3, 8}, {0, 0, 8}}) CHECK(block(pg::zeros(shape)).shape() == shape);
  CHECK(all_finite(gradient_of([&](auto& x) { return block(x, pg::zeros({1, 1, 7, 7})); }, batch)));
}

TEST_CASE("dropout acts only with an Rng, and a pair block shares its masks along rows or columns") {
  pg::Rng rng(0);
  const Tensor dropped = pg::Dropout(0.25)(pg::ones({10'000}), &rng);
  CHECK(std::abs(pg::mean(dropped == 0).item() - 0.25) < 0.02);
  CHECK(pg::max(dropped).item() == doctest::Approx(4.0 / 3));
  CHECK(same_bits(pg::Dropout(0.25)(dropped), dropped));

  for (const std::string node : {"starting", "ending"}) {
    const pg::PairBlock block({8}, rng);
    (node == "starting" ? block.starting : block.ending).attention.output_b.assign(pg::ones({8}));
    const Tensor update = block(pg::zeros({6, 6, 8}), {}, &rng);
    const auto is_shared_along = [&](int axis) { return same_bits(pg::max(update, axis), pg::min(update, axis)); };
    CHECK(is_shared_along(0) == (node == "starting"));
    CHECK(is_shared_along(1) == (node == "ending"));
  }
  const pg::SelfAttention attention({8}, rng);
  const Tensor x = pg::randn({5, 8}, rng);
  CHECK(deviation(attention(x, {}, &rng), attention(x)) > 1e-3);
}

TEST_CASE("modules refuse bad options and inputs by name") {
  pg::Rng rng(0);
  CHECK_ERROR(pg::TriangleAttention({10}, rng),
              "TriangleAttention: channels must be a multiple of the 4 heads, but is 10");
  CHECK_ERROR(pg::SelfAttention({.channels = 8, .heads = 0}, rng), "heads must be positive");
  CHECK_ERROR(pg::TriangleMultiplication({}, rng), "channels must be positive");
  CHECK_ERROR(pg::PairStack({0, {8}}, rng), "blocks must be positive");
  CHECK_ERROR(pg::Dropout(1), "[0, 1)");
  const pg::PairBlock block({8}, rng);
  CHECK_ERROR(block(pg::ones({3, 4, 8})), "must be [..., N, N, 8], but is [3, 4, 8]");
  CHECK_ERROR(block(pg::ones({3, 3, 8}), pg::ones({3})), "the mask must be [3, 3]");
  CHECK_ERROR(block(pg::ones({3, 3, 8}), pg::full({3, 3}, 0.5)), "holds 0.5");
  CHECK_ERROR(pg::SelfAttention({8}, rng)(pg::ones({3, 8}), pg::ones({})), "the mask");
  CHECK_ERROR(pg::Embedding(3, 2, rng)(pg::tensor({-1})), "index -1 is outside");
}

TEST_CASE("an error deep in a model gives the lines that led to it") {
  pg::Rng rng(0);
  const Tensor x = pg::ones({3, 5});
  CHECK_ERROR(pg::Linear(4, 2, rng)(x), fmt::format("called at {}:{})", __FILE__, __LINE__));
  CHECK_ERROR(pg::Transition({4}, rng)(x), fmt::format("at {}:{})", __FILE__, __LINE__));
  CHECK_ERROR(pg::linear(x, x), fmt::format("{}:{}", __FILE__, __LINE__));
  CHECK(!mentions(error_of([&] { x.item(); }), "called at"));
}

TEST_CASE("RMSNorm scales each channel of a row whose mean square is 1") {
  const pg::RMSNorm norm(2);
  norm.scale.assign(pg::tensor({1.0, 10.0}));
  CHECK(norm.scale[-1].item() == 10);
  CHECK(deviation(norm(pg::tensor({{1.0, 7.0}, {0.0, 0.0}})), pg::tensor({{0.2, 14.0}, {0.0, 0.0}})) < 1e-6);
  CHECK(pg::gradcheck(norm, pg::tensor({1.0, -2.0})));
  CHECK(pg::named_parameters(pg::RMSNorm(2, {.scale = false})).empty());
}
