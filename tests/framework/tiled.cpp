#include "tests/support.hpp"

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

TEST_CASE("tiled refuses inputs and results that have no rows in common") {
  const Tensor x = pg::ones({3, 3, 3});
  CHECK_ERROR(pg::tiled([](auto&) { return pg::ones({1, 3}); }, x), "got 9 rows but returned shape [1, 3]");
  CHECK_ERROR(pg::tiled([](auto& rows) { return pg::transpose(rows); }, pg::ones({3, 3})), "on the first axis");
  CHECK_ERROR(pg::tiled(std::multiplies{}, x, pg::ones({3, 3})), "unsqueeze");
  CHECK_ERROR(pg::tiled<4>(pg::exp, x), "last axes");
}

TEST_CASE("tiled names the operation that mixes rows, at any size") {
  using T = const Tensor&;
  pg::Rng rng(0);
  const pg::SelfAttention attention({.channels = 4, .heads = 2}, rng);
  const std::map<std::string, std::function<Tensor(T)>> mixing{
      {"attention", attention},
      {"softmax", [](T v) { return pg::softmax(v, 0); }},
      {"sum", [](T v) { return v - pg::mean(v, 0); }},
      {"max", [](T v) { return pg::recompute([](T u) { return u - pg::max(u); }, v); }},
      {"linear", [](T v) { return pg::matmul(v, pg::transpose(v)); }},
      {"einsum", [](T v) { return pg::einsum("ic,jc->ij", v, v); }},
      {"gather", [](T v) { return pg::gather(v, pg::zeros({v.shape()[0]}, DType::int64)); }},
      {"take_along_dim", [](T v) { return pg::take_along_dim(v, pg::zeros(v.shape(), DType::int64), 0); }},
      {"scatter_add", [](T v) { return pg::scatter_add(v, 0, pg::zeros(v.shape(), DType::int64), v); }},
      {"slice", [](T v) { return v + pg::select(v, 0, 0); }}};
  for (const Index rows : {2, 512, 513}) {
    for (const auto& entry : mixing) {
      CHECK_ERROR(pg::tiled(entry.second, pg::randn({rows, 4}, rng)), "its " + entry.first + " mixes rows");
    }
  }
}

TEST_CASE("tiled gives the whole function's result if that looks at other rows only to check them") {
  pg::Rng rng(0);
  const Tensor x = pg::randn({700, 4}, rng);
  const auto function = [](const Tensor& v) {
    CHECK(std::isfinite(pg::sum(v).item()));
    return pg::reshape(pg::exp(pg::reshape(v, {-1})), v.shape()) * pg::unsqueeze(pg::arange(v.shape()[0]), 1);
  };
  CHECK(deviation(pg::tiled(function, x), function(x)) == 0);
}

TEST_CASE("sorting, picking and scattering within rows mix none, and run on tiles") {
  pg::Rng rng(0);
  const Tensor x = pg::randn({3, 7, 5}, rng, DType::float64);
  const auto function = [](const Tensor& v) {
    const pg::Sorted top = pg::topk(pg::exp(v), 2);
    return pg::scatter_add(pg::sort(v).values, -1, top.indices, top.values);
  };
  const Tensor whole = function(x);
  const pg::TilingScope scope({.rows = 2, .lean_above_bytes = 0});
  CHECK(deviation(pg::tiled(function, x), whole) == 0);
  CHECK(pg::gradcheck(function, x));
}
