#include "tests/support.hpp"

namespace {

// Every size is the same, so that no shape gives a mistake away.
constexpr Index n = 4;

}  // namespace

TEST_CASE("a mask or a bias with too few axes is refused") {
  pg::Rng rng(0);
  const Tensor rows = pg::randn({n, n, n}, rng);
  const Tensor heads = pg::randn({n, n, n, n}, rng);
  const pg::GatedAttention module({n}, rng);
  for (const Shape& shape : {Shape{n, n}, {n, n, n}, {n, 1, n}}) {
    const Tensor x = pg::ones(shape);
    CHECK_ERROR(pg::attention(heads, heads, heads, {.mask = x}), "must have the 4 axes");
    CHECK_ERROR(pg::attention(heads, heads, heads, {.bias = x}), "must have the 4 axes");
    CHECK_ERROR(pg::attention(heads, heads, heads, {.dropout = x}), "must have the 4 axes");
    CHECK_ERROR(module(rows, rows, {.mask = x}), "unsqueeze");
    CHECK_ERROR(module(rows, rows, {.bias = x}), "unsqueeze");
  }
  const Tensor square = pg::ones({n, n});
  CHECK_ERROR(pg::gated(rows, rows, square), "must have the 3 axes");
  CHECK_ERROR(pg::squared_error(square, square, pg::ones({n})), "must have the 2 axes");
  CHECK_ERROR(pg::binary_cross_entropy(square, square, pg::ones({n})), "must have the 2 axes");
  CHECK_ERROR(pg::cross_entropy(rows, pg::zeros({n, n}, DType::int64), pg::ones({n})), "must have the 2 axes");
  CHECK_ERROR(pg::PairBlock({n}, rng)(heads, square), "must have the 3 axes");
  CHECK_ERROR(pg::SelfAttention({n}, rng)(heads, square), "must have the 3 axes");
}

TEST_CASE("a key mask lies along the keys of its own row") {
  pg::Rng rng(0);
  const Tensor rows = pg::randn({n, n, n}, rng);
  const Tensor heads = pg::randn({n, n, n, n}, rng);
  const Tensor keys = pg::tril(pg::ones({n, n}));
  const Tensor spelt_out = pg::reshape(keys, {n, 1, 1, n});
  const auto attend = [&](const pg::AttentionOptions& options) { return pg::attention(heads, heads, heads, options); };
  CHECK(same_bits(attend({.key_mask = keys}), attend({.mask = spelt_out})));
  CHECK(same_bits(attend({.key_mask = pg::unsqueeze(keys, 1)}), attend({.mask = spelt_out})));
  CHECK(same_bits(attend({.key_mask = pg::select(keys, 0, 1)}), attend({.mask = pg::slice(spelt_out, 0, 1, 2)})));
  const Tensor causal = pg::reshape(keys, {1, 1, n, n});
  CHECK(same_bits(attend({.mask = causal, .key_mask = keys}), attend({.mask = causal * spelt_out})));
  CHECK(same_bits(pg::attention(rows, rows, rows, {.key_mask = keys}),
                  pg::attention(rows, rows, rows, {.mask = pg::unsqueeze(keys, 1)})));
  CHECK_ERROR(attend({.bias = spelt_out > 0}), ".mask");

  const pg::GatedAttention module = randomized(pg::GatedAttention({n}, rng), rng);
  CHECK(same_bits(module(rows, {.key_mask = keys}), module(rows, {}, {.mask = spelt_out})));
  CHECK(same_bits(module(rows, {}), module(rows, rows)));
  CHECK_ERROR(module(rows, {.key_mask = pg::ones({n, n, n})}), "must have the 2 axes");
}

TEST_CASE("a bias of minus infinity masks, and a masked key loses to any finite logit") {
  pg::Rng rng(0);
  for (const DType dtype : float_types) {
    const Tensor x = pg::randn({19, 3}, rng, dtype);
    const Tensor mask = pg::tril(pg::ones({19, 19}), -1);
    const Tensor bias = pg::where(mask, 0, -infinity);
    const auto biased = [&](const Tensor& v) { return pg::attention(v, v, v, {.bias = bias}); };
    const auto masked = [&](const Tensor& v) { return pg::attention(v, v, v, {.mask = mask}); };
    CHECK(deviation(biased(x), masked(x)) < 1e-6);
    CHECK(deviation(gradient_of(biased, x), gradient_of(masked, x)) < 1e-6);
    CHECK(all_finite(gradient_of([&](auto& b) { return pg::attention(x, x, x, {.bias = b}); }, bias)));
    const Tensor very_low = pg::attention(x, x, x, {.bias = pg::full({19, 19}, -1e12), .mask = mask});
    CHECK(deviation(pg::select(very_low, 0, 1), pg::select(x, 0, 0)) < 1e-6);
    CHECK(std::isnan(pg::attention(x, x, x, {.bias = pg::where(mask, not_a_number, bias)}).at({1, 0})));
  }
}

TEST_CASE("keys that are masked at the end give what a mask for each query gives") {
  pg::Rng rng(0);
  constexpr Index keys = 83;
  const Tensor present = pg::arange(keys) < pg::tensor({{83}, {64}, {17}, {1}, {0}}) && pg::arange(keys) != 9;
  const Tensor for_each_query =
      pg::contiguous(pg::broadcast_to(pg::reshape(present, {5, 1, 1, keys}), {5, 1, keys, keys}));
  for (const DType dtype : float_types) {
    const Tensor x = pg::randn({5, 2, keys, keys}, rng, dtype);
    for (const Tensor& dropout : {Tensor{}, pg::dropout_mask(x.shape(), 0.3, rng, dtype)}) {
      const auto attend = [&](const Tensor& mask, const Tensor& key_mask) {
        return [=](const Tensor& v) {
          const std::vector<Tensor> parts = pg::split(v, {5, 5, 19, 54}, -1);
          return pg::square(pg::attention(parts[0], parts[1], parts[2],
                                          {.bias = v, .mask = mask, .key_mask = key_mask, .dropout = dropout}));
        };
      };
      CHECK(deviation(attend({}, present)(x), attend(for_each_query, {})(x)) < tolerance_for(dtype));
      CHECK(deviation(gradient_of(attend({}, present), x), gradient_of(attend(for_each_query, {}), x)) <
            tolerance_for(dtype));
    }
  }
}

TEST_CASE("padding may hold the largest finite values") {
  pg::Rng rng(0);
  const Tensor present = pg::arange(5) < 3;
  const auto check = [&](const std::function<Tensor(const Tensor&)>& module, const Tensor& mask) {
    const Tensor real = pg::unsqueeze(mask, -1);
    const Tensor x = pg::randn(mask.shape() + Shape{8}, rng);
    const Tensor huge = pg::where(real, x, pg::where(x > 0, 3e38, -3e38));
    const auto unpadded = [&](const Tensor& v) { return pg::where(real, module(v), 0); };
    CHECK(deviation(unpadded(huge), unpadded(x)) < 1e-5);
    CHECK(deviation(gradient_of(unpadded, huge), gradient_of(unpadded, x)) < 1e-4);
  };
  const Tensor pairs = pg::unsqueeze(present, 1) && present;
  const pg::PairBlock block = randomized(pg::PairBlock({8}, rng), rng);
  check([&](const Tensor& x) { return block(x, pairs); }, pairs);
  const pg::SelfAttention textbook = randomized(pg::SelfAttention({8}, rng), rng);
  check([&](const Tensor& x) { return textbook(x, present); }, present);
  const pg::GatedAttention gated = randomized(pg::GatedAttention({8}, rng), rng);
  check([&](const Tensor& x) { return gated(x, x, {.key_mask = present}); }, present);
}
