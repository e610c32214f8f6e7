// The attention kernel skips the keys that a block of queries cannot see. These compare it with the plain formula.
#include "tests/support.hpp"

namespace {

// x [3, heads, length, d] holds the queries, the keys and the values.
void check_against_formula(const Tensor& x, Index queries, const pg::AttentionOptions& options, const Tensor& visible) {
  const auto fused = [&](const Tensor& v) {
    return pg::sin(pg::attention(pg::slice(v[0], 1, 0, queries), v[1], v[2], options));
  };
  const auto plain = [&](const Tensor& v) {
    Tensor logits = pg::einsum("hqd,hkd->hqk", pg::slice(v[0], 1, 0, queries), v[1]) * options.scale.value_or(0.5);
    if (options.bias.defined()) logits += options.bias;
    logits = pg::where(visible, logits, -1e30);
    if (options.causal) logits = pg::where(pg::tril(pg::ones_like(logits)), logits, -infinity);
    const Tensor weights = pg::softmax(logits);
    return pg::sin(pg::matmul(options.dropout.defined() ? weights * options.dropout : weights, v[2]));
  };
  const auto penalty = [](const auto& f) {
    return [&](const Tensor& v) { return pg::square(pg::grad([&](const Tensor& w) { return pg::sum(f(w)); }, v)); };
  };
  const double tolerance = tolerance_for(x.dtype());
  CHECK(deviation(fused(x), plain(x)) < tolerance);
  CHECK(deviation(gradient_of(fused, x), gradient_of(plain, x)) < tolerance);
  CHECK(deviation(gradient_of(penalty(fused), x), gradient_of(penalty(plain), x)) < tolerance);
}

}  // namespace

TEST_CASE("causal and banded attention equal their formulas, also for queries that see no key") {
  pg::Rng rng(0);
  const Threads two(2);
  for (const Shape& shape : std::vector<Shape>{{2, 70, 70}, {1, 301, 310}, {2, 1, 90}, {2, 33, 64}}) {
    const Index heads = shape[0], queries = shape[1], keys = shape[2];
    for (const Index tile_rows : {0, 23}) {
      CAPTURE(shape);
      const pg::TilingScope scope({.rows = tile_rows});
      const DType dtype = float_types[queries % 2];
      const Tensor x = pg::randn({3, heads, keys, 4}, rng, dtype);
      const Tensor ahead = pg::reshape(pg::arange(keys), {1, 1, keys}) - pg::reshape(pg::arange(queries), {queries, 1});
      const Tensor unpadded = pg::arange(keys) >= 20 && pg::arange(keys) < keys - 5;
      const Tensor band = ahead <= 3 && ahead > -9 && pg::arange(keys) > 5;
      const Tensor bias = pg::randn(ahead.shape(), rng, dtype),
                   dropout = pg::dropout_mask(ahead.shape(), 0.3, rng, dtype);
      check_against_formula(x, queries, {.causal = true, .scale = 0.3}, ahead <= 0);
      check_against_formula(x, queries, {.bias = bias, .key_mask = unpadded, .dropout = dropout, .causal = true},
                            ahead <= 0 && unpadded);
      check_against_formula(x, queries, {.key_mask = unpadded, .causal = true}, ahead <= 0 && unpadded);
      check_against_formula(x, queries, {.mask = band}, band);
    }
  }
}

TEST_CASE("a query that its bias blinds attends to all keys, however the padding is masked") {
  const Tensor x = pg::ones({3, 1}), values = pg::tensor({{1.0}, {2.0}, {99.0}}), kept = pg::tensor({1, 1, 0});
  const Tensor bias = pg::tensor({{-infinity}, {0.0}, {0.0}}), want = pg::tensor({{34.0}, {1.5}, {1.5}});
  CHECK(deviation(pg::attention(x, x, values, {.bias = bias, .key_mask = kept}), want) < 1e-6);
  CHECK(deviation(pg::attention(x, x, values, {.bias = bias, .mask = kept * pg::ones({3, 3})}), want) < 1e-6);
}

TEST_CASE("a causal query that is masked or blinded sees no later key") {
  for (const Index width : {1, 192}) {  // The wide head takes the plain products.
    const Tensor x = pg::ones({70, width}), values = pg::unsqueeze(pg::arange(70.0), 1);
    const Tensor bias = pg::full({1, 1}, -infinity);
    CHECK(deviation(pg::attention(x, x, values, {.bias = bias, .causal = true}), values / 2) < 1e-5);
    CHECK(deviation(pg::attention(x, x, values, {.key_mask = pg::zeros({70}), .causal = true}), values / 2) < 1e-5);
  }
}
