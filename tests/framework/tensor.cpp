#include <pairgrad/framework/xtensor.hpp>

#include "tests/support.hpp"

TEST_CASE("tensors come from braced lists and vectors") {
  const Tensor matrix = pg::tensor({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}});
  CHECK(matrix.shape() == Shape{2, 3});
  CHECK(matrix.dtype() == DType::float32);
  CHECK(matrix.at({1, -1}) == 6);
  CHECK(pg::tensor(2.5).shape() == Shape{});
  CHECK(pg::tensor({2.5}).shape() == Shape{1});
  CHECK(pg::tensor({{1}, {2}}).shape() == Shape{2, 1});
  CHECK(pg::tensor({0.1}, DType::float64).item() == 0.1);
  CHECK(pg::tensor({true, false}).dtype() == DType::boolean);
  CHECK(pg::tensor({(Index{1} << 60) + 1}).to_vector<Index>()[0] == (Index{1} << 60) + 1);
  CHECK(pg::tensor(std::vector{1.0, 2.0}).dtype() == DType::float64);
  CHECK(same_bits(pg::tensor(std::vector{1, 2, 3, 4}, Shape{2, 2}), pg::tensor({{1, 2}, {3, 4}})));
  CHECK_ERROR(pg::tensor({{1, 2}, {3}}), "shapes [2] and [1]");
  CHECK_ERROR(pg::tensor(std::vector{1, 2, 3}, Shape{2, 2}), "do not fill");
  CHECK_ERROR(matrix.at({2, 0}), "outside");
  CHECK_ERROR(matrix.item(), "exactly one");
}

TEST_CASE("types promote, and a number takes its tensor's") {
  const Tensor whole = pg::arange(3);
  CHECK((pg::ones({2}) * 0.1).dtype() == DType::float32);
  CHECK((pg::ones({}, DType::float64) * 0.1).item() == 0.1);
  CHECK((pg::ones({3}) + pg::ones({3}, DType::float64)).dtype() == DType::float64);
  CHECK(same_bits(whole * 2 - 1, pg::tensor({-1, 1, 3})));
  CHECK(same_bits(whole / 2, pg::tensor({0.0, 0.5, 1.0})));
  CHECK(same_bits(pg::abs(whole - 1), pg::tensor({1, 0, 1})));
  CHECK(same_bits(pg::sum(whole > 0), pg::tensor(2)));
  CHECK(same_bits(pg::max(whole > 0), pg::tensor(true)));
  CHECK(same_bits(pg::cast(pg::tensor({-1.9, 1.9}), DType::int64), pg::tensor({-1, 1})));
  CHECK_ERROR(pg::cast(pg::tensor(not_a_number), DType::int64), "does not fit");
  CHECK(gradient_of([](auto& x) { return x * pg::ones({2}, DType::float64); }, pg::ones({2})).dtype() ==
        DType::float32);
}

TEST_CASE("an impossible shape is refused before any allocation") {
  const std::size_t before = pg::held_memory();
  CHECK_ERROR(pg::zeros({Index{1} << 40, Index{1} << 40}), "too many elements");
  CHECK_ERROR(pg::zeros({0, Index{1} << 40, Index{1} << 40}), "too many elements");
  CHECK_ERROR(pg::zeros({-3}), "negative size");
  CHECK_ERROR(pg::zeros({Index{1} << 50}), "out of memory");
  CHECK(pg::held_memory() == before);
}

TEST_CASE("tensors print their type, shape and values") {
  CHECK(fmt::format("{}", pg::tensor({1, 2})) == "int64 [2] {1, 2}");
  CHECK(fmt::format("{}", pg::transpose(pg::tensor({{1, 2}, {3, 4}}))) == "int64 [2, 2]\n{{1, 3},\n {2, 4}}");
  CHECK_MENTIONS(to_string(pg::tensor(2.5)), "2.5");
  CHECK_MENTIONS(to_string(pg::tensor({not_a_number, 1.0, infinity})), "nan");
  CHECK_MENTIONS(to_string(pg::tensor({1e-12, 1.0})), "e-12");
  CHECK_MENTIONS(to_string(pg::zeros({0, 3})), "[0, 3]");
  CHECK(to_string(Tensor{}) == "undefined");
  CHECK(to_string(pg::zeros({300, 300})).size() < 500);
}

TEST_CASE("tensors convert to and from xtensor, and are viewed without a copy") {
  const xt::xarray<double> source{{1, 2, 3}, {4, 5, 6}};
  const Tensor x = pg::from_xtensor(source);
  CHECK(same_bits(x, pg::tensor({{1, 2, 3}, {4, 5, 6}}, DType::float64)));
  CHECK(same_bits(pg::from_xtensor(xt::transpose(source)), pg::transpose(x)));
  CHECK(&pg::view_as_xtensor<double>(x)(0, 0) == x.array().data<double>());
  CHECK(
      same_bits(pg::from_xtensor(pg::to_xtensor<float>(pg::transpose(x))), pg::cast(pg::transpose(x), DType::float32)));
  for (const Tensor& view :
       {pg::transpose(x), pg::slice(x, 1, 1), pg::broadcast_to(x, {2, 2, 3}), pg::sum(x), pg::slice(x, 0, 0, 0)}) {
    const xt::xarray<double> doubled = 2 * pg::view_as_xtensor<double>(view);
    CHECK(same_bits(pg::from_xtensor(doubled), 2 * view));
  }
  const auto outlives = pg::view_as_xtensor<double>(x + 1);
  CHECK((x + 2).at({1, 2}) == outlives(1, 2) + 1);
  CHECK_ERROR(pg::view_as_xtensor<float>(x), "float64, not float32");
}

TEST_CASE("an operation written with xtensor works in both float types, in tiles and under gradcheck") {
  const auto cube = [](const Tensor& x) {
    return pg::record(
        "cube", pg::evaluate([](const auto& v) { return v * v * v; }, x), {x}, [x](const Tensor& grad, auto& inputs) {
          inputs.add(0, pg::evaluate([](const auto& g, const auto& v) { return 3.0 * g * v * v; }, grad, x));
        });
  };
  const auto in_tiles = [&](const Tensor& x) { return cube(x * 1) * 1; };
  const pg::TilingScope scope({.rows = 2});
  pg::Rng rng(0);
  for (const DType dtype : float_types) {
    const Tensor x = pg::randn({5, 3}, rng, dtype);
    CHECK(in_tiles(x).dtype() == dtype);
    CHECK(deviation(gradient_of(in_tiles, x), 3 * x * x) < 1e-6);
    CHECK(pg::gradcheck(in_tiles, x));
  }
}

TEST_CASE("a seed gives fixed numbers, with the right distributions") {
  pg::Rng rng(0);
  CHECK(rng.state()[0] == 0xe220a8397b1dcdaf);  // The published first output of SplitMix64
  rng.set_state({1, 2, 3, 4});
  for (const std::uint64_t published : {11520ULL, 0ULL, 1509978240ULL, 1215971899390074240ULL})
    CHECK(rng.bits() == published);

  rng = pg::Rng(1);
  const Tensor normal = pg::randn({100'000}, rng);
  CHECK(std::abs(pg::mean(normal).item()) < 0.01);
  CHECK(std::abs(pg::mean(normal * normal).item() - 1) < 0.02);
  CHECK(std::abs(pg::mean(pg::rand_like(normal, rng)).item() - 0.5) < 0.005);
  CHECK(deviation(pg::mean(pg::one_hot(pg::randint({30'000}, 3, rng), 3), 0), pg::full({3}, 1.0 / 3)) < 0.01);
  CHECK_ERROR(rng.below(0), "positive");
}
