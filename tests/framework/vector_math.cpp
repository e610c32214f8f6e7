// The vector forms of the element-wise functions, and the bulk forms of the generators, against their scalar forms.
#include "tests/support.hpp"

namespace {

// Every size from tiny to huge, of both signs, and then the special values.
Tensor wide_range(DType dtype) {
  pg::Rng rng(0);
  const Tensor sizes = pg::exp(pg::linspace(-40, 40, 4000, DType::float64)) * pg::randn({4000}, rng, DType::float64);
  const Tensor special = pg::tensor({0.0, -0.0, 1.0, -1.0, 0.5, infinity, -infinity, not_a_number}, DType::float64);
  return pg::cast(pg::concatenate({pg::linspace(-49, 49, 4000, DType::float64), sizes, special}), dtype);
}

// In units of the type's rounding, relative to the exact value or to `floor`.
double worst_error(const Tensor& found, const Tensor& a, const Tensor& b,
                   const std::function<double(double, double)>& exact, double floor) {
  const std::vector<double> got = found.to_vector(), x = a.to_vector(), y = b.to_vector();
  const bool is_narrow = found.dtype() == DType::float32;
  double worst = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double want = exact(x[i], y[i]);
    if (got[i] == (is_narrow ? static_cast<float>(want) : want) || (std::isnan(got[i]) && std::isnan(want))) continue;
    const double error = std::abs(got[i] - want) / std::max(std::abs(want), floor) / (is_narrow ? 0x1p-23 : 0x1p-52);
    worst = std::isnan(error) ? infinity : std::max(worst, error);
  }
  return worst;
}

}  // namespace

TEST_CASE("the vector functions are within a few roundings of the standard library's, over the whole range") {
  for (const DType dtype : float_types) {
    INFO(dtype);
    const Tensor x = wide_range(dtype);
    const Tensor turned =
        pg::concatenate({pg::flip(pg::slice(x, 0, 0, 4000), 0) * 0.37, pg::flip(pg::slice(x, 0, 4000), 0)});
    CHECK(worst_error(
              pg::sin(x), x, x, [](double v, double) { return std::sin(v); }, 1e-3) < 4);
    CHECK(worst_error(
              pg::cos(x), x, x, [](double v, double) { return std::cos(v); }, 1e-3) < 4);
    CHECK(worst_error(
              pg::floor(x), x, x, [](double v, double) { return std::floor(v); }, 1) == 0);
    CHECK(worst_error(
              pg::atan2(x, turned), x, turned, [](double a, double b) { return std::atan2(a, b); }, 1e-37) < 4);
    const auto error_of_unary = [&](Tensor (*f)(const Tensor&), const Tensor& at, double (*exact)(double)) {
      return worst_error(
          f(at), at, at, [=](double v, double) { return exact(v); }, 1e-37);
    };
    for (const Tensor& at : {x, pg::abs(x), pg::sin(x), 4 * pg::sin(x)}) {
      CHECK(error_of_unary(pg::log1p, at, std::log1p) < 4);
      CHECK(error_of_unary(pg::erf, at, std::erf) < 4);
      CHECK(error_of_unary(pg::acos, at, std::acos) < 4);
      CHECK(error_of_unary(pg::rsqrt, at, [](double v) { return 1 / std::sqrt(v); }) < 4);
    }
    const Tensor finite = pg::slice(x, 0, 0, -3);
    CHECK(worst_error(
              pg::gelu(finite), finite, finite, [](double v, double) { return v * std::erfc(-v / std::sqrt(2)) / 2; },
              1) < 4);
    for (const double exponent : {-7.3, -1.5, 0.0, 0.3, 1.0, 1.5, 2.0, 3.0, 4.0, 7.9, 30.0}) {
      for (const Tensor& base : {x, pg::abs(x)}) {
        const Tensor rounded = pg::full_like(x, exponent);
        CHECK_MESSAGE(
            worst_error(
                pg::pow(base, exponent), base, rounded, [](double a, double b) { return std::pow(a, b); }, 1e-37) < 6,
            exponent);
      }
    }
  }
}

TEST_CASE("a random tensor holds the numbers that the Rng would give one by one") {
  constexpr Index count = 70'000;
  constexpr Index range = (Index{1} << 62) + 1;  // So large that a quarter of the words are drawn again
  pg::Rng bulk(7);
  pg::Rng single(7);
  std::vector<double> normal(count), uniform(count);
  std::vector<Index> whole(count);
  for (double& value : normal) value = single.normal();
  for (double& value : uniform) value = single.uniform();
  for (Index& value : whole) value = single.below(range);
  CHECK(deviation(pg::randn({count}, bulk, DType::float64), pg::tensor(normal)) < 1e-15);
  CHECK(same_bits(pg::rand({count}, bulk, DType::float64), pg::tensor(uniform)));
  CHECK(same_bits(pg::randint({count}, range, bulk), pg::tensor(whole)));
  CHECK(bulk.state() == single.state());
}

TEST_CASE("distances between points of many features are exact, also between near and equal ones") {
  pg::Rng rng(0);
  const Tensor a = pg::randn({9, 64}, rng) + 30;
  const Tensor b = pg::concatenate({a, a + 1e-2 * pg::randn_like(a, rng)});
  const auto exact = [](const Tensor& x, const Tensor& y) {
    return pg::cdist(pg::cast(x, DType::float64), pg::cast(y, DType::float64));
  };
  CHECK(pg::max(pg::abs(pg::cdist(a, b) - exact(a, b)) - 1e-6 * exact(a, b)).item() <= 0);
  CHECK(deviation(gradient_of([&](auto& x) { return pg::cdist(x, b); }, a),
                  gradient_of([&](auto& x) { return exact(x, b); }, a)) < 1e-5);
}
