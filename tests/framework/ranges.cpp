// Results that are in range although a square or a power on the way to them is not, and limits of 0 / 0.
#include "tests/support.hpp"

namespace {

// The largest relative error.
double error_in(const Tensor& got, const pg::Literal& want) {
  return pg::max(pg::abs(pg::cast(got, DType::float64) / pg::tensor(want, DType::float64) - 1)).item();
}

// The squared distance from `x` to `target` after the best superposition.
Tensor superposed_error(const Tensor& x, const Tensor& target) {
  const Tensor a = x - pg::mean(x, 0), b = pg::cast(target - pg::mean(target, 0), x.dtype());
  const auto [u, s, vh] = pg::svd(pg::matmul(pg::transpose(a), b));
  const Tensor handedness = pg::stop_gradient(pg::det(pg::matmul(u, vh)));
  return pg::sum(pg::square(pg::matmul(a, pg::matmul(u * pg::where(pg::arange(3) == 2, handedness, 1), vh)) - b));
}

}  // namespace

TEST_CASE("a norm and its gradient are right wherever the norm is in range") {
  CHECK(error_in(pg::norm(pg::tensor({30.0, 40.0}), 30), 40.000238) < 1e-6);
  for (const auto& [dtype, unit] :
       {std::pair{DType::float32, 1e25}, {DType::float32, 1e-25}, {DType::float64, 1e200}, {DType::float64, 1e-200}}) {
    const Tensor x = pg::tensor({{3 * unit, 3.0}, {4 * unit, 4.0}}, dtype);
    CHECK(error_in(pg::norm(x, 2, 0), {5 * unit, 5.0}) < 1e-6);
    CHECK(error_in(pg::norm(x, 3, 0), {std::cbrt(91) * unit, std::cbrt(91)}) < 1e-6);
    CHECK(error_in(gradient_of([](auto& v) { return pg::norm(v, 2, 0); }, x), {{0.6, 0.6}, {0.8, 0.8}}) < 1e-6);
    CHECK(error_in(pg::stddev(x, 0, {.correction = 0}), {unit / 2, 0.5}) < 1e-6);
    CHECK(error_in(pg::normalize(x, 2, 0, 0), {{0.6, 0.6}, {0.8, 0.8}}) < 1e-6);
    CHECK(error_in(pg::rms_norm(pg::transpose(x), {}, 0) / std::sqrt(2), {{0.6, 0.8}, {0.6, 0.8}}) < 1e-6);
  }
  CHECK(pg::norm(pg::tensor({1.0, infinity}), 3).item() == infinity);
  CHECK(pg::norm(pg::tensor({1.0, infinity})).item() == infinity);
}

TEST_CASE("the gradients of normalize and rms_norm keep both their terms at any scale") {
  for (const auto& [dtype, unit] :
       {std::pair{DType::float32, 1e25}, {DType::float32, 1e-25}, {DType::float64, 1e200}, {DType::float64, 1e-200}}) {
    const Tensor x = pg::tensor({3 * unit, 4 * unit}, dtype);
    const auto check = [&, want = pg::Literal{0.128 / unit, -0.096 / unit}](const auto& first) {
      CHECK(error_in(gradient_of(first, x), want) < 1e-6);
      const pg::Tape tape;  // Under a tape, `grad` takes the plain rule.
      CHECK(error_in(pg::grad(first, x), want) < 1e-6);
    };
    check([](const Tensor& v) { return pg::normalize(v, 2, 0, 0)[0]; });
    check([](const Tensor& v) { return pg::rms_norm(v, {}, 0)[0] / std::sqrt(2); });
  }
}

TEST_CASE("a remainder is exact and has the sign of its divisor, however large the quotient") {
  pg::Rng rng(0);
  for (const DType dtype : float_types) {
    for (const double size : {1.0, 1e5, 1e20}) {
      const Tensor a = size * pg::randn({500}, rng, dtype), b = pg::randn({500}, rng, dtype);
      std::vector<double> want = a.to_vector();
      std::ranges::transform(want, b.to_vector(), want.begin(),
                             [](double x, double y) { return std::fmod(x, y) + (std::fmod(x, y) * y < 0 ? y : 0); });
      CHECK(same_bits(a % b, pg::cast(pg::tensor(want), dtype)));
    }
  }
  const Tensor whole = pg::tensor({Index{-7}, Index{7}, std::numeric_limits<Index>::min()});
  CHECK(same_bits(whole % pg::tensor({3, -3, -1}), pg::tensor({2, -2, 0})));
  CHECK_ERROR(whole % 0, "divided by 0");
}

TEST_CASE("allclose takes an infinity as close only to itself, and a NaN only if asked") {
  const Tensor odd = pg::tensor({infinity, not_a_number});
  CHECK(pg::allclose(odd[0], infinity));
  CHECK(!pg::allclose(1, odd[0]));
  CHECK(!pg::allclose(odd, odd));
  CHECK(pg::allclose(odd, odd, 0, 0, true));
}

TEST_CASE("the gradient of atan2 is right very near the origin and very far from it") {
  for (const double unit : {1e-20, 1e20}) {
    const Tensor point = pg::tensor({3 * unit, 4 * unit});
    const auto angle = [](const Tensor& v) { return pg::atan2(v[0], v[1]); };
    CHECK(error_in(gradient_of(angle, point), {0.16 / unit, -0.12 / unit}) < 1e-6);
    const pg::Tape tape;  // Under a tape, `grad` takes the plain rule.
    CHECK(error_in(pg::grad(angle, point), {0.16 / unit, -0.12 / unit}) < 1e-6);
  }
}

TEST_CASE("layer_norm gives no finite wrong row when a variance overflows") {
  const double got = pg::layer_norm(pg::tensor({-1e25, 1e25})).at({1});
  CHECK((std::isnan(got) || std::abs(got - 1) < 1e-6));
}

TEST_CASE("superposing collinear points has the gradient of their lengths' difference") {
  pg::Rng rng(0);
  for (const DType dtype : float_types) {
    const Tensor two = pg::tensor({{0, 0, 0}, {1, 1, 1}}, dtype), target = pg::tensor({{0, 0, 0}, {6, 2, 3}}, dtype);
    CHECK(gradient_of([&](auto& x) { return superposed_error(x, target); }, two).at({1, 0}) ==
          doctest::Approx(1 - 7 / std::sqrt(3)));
    for (int trial = 0; trial < 50; ++trial) {
      const Tensor x = pg::randn({2, 3}, rng, dtype), other = pg::randn({2, 3}, rng, dtype);
      const auto by_lengths = [&](auto& v) {
        return pg::square(pg::norm(v[1] - v[0]) - pg::norm(other[1] - other[0])) / 2;
      };
      CHECK(deviation(gradient_of([&](auto& v) { return superposed_error(v, other); }, x), gradient_of(by_lengths, x)) <
            1e-4);
    }
  }
}

TEST_CASE("a loss on the arbitrary vectors of a singular value of 0 gets no finite gradient") {
  pg::Rng rng(0);
  for (const Index rows : {3, 5}) {
    const Index rank = rows == 3 ? 1 : 2;
    const DType dtype = DType::float64;  // Rounding to float32 would leave a small value that is real.
    const Tensor x = pg::matmul(pg::randn({rows, rank}, rng, dtype), pg::randn({rank, 3}, rng, dtype)),
                 weights = pg::randn({rows, 3}, rng);
    const auto nearest = [&](const Tensor& v) {
      const auto [u, s, vh] = pg::svd(v);
      return weights * pg::matmul(u, vh);
    };
    CHECK(!all_finite(gradient_of(nearest, x)));
  }
}

TEST_CASE("a singular value that is tiny but real keeps its terms of the gradient") {
  pg::Rng rng(0);
  const auto rebuilt = [](const Tensor& x) {
    const auto [u, s, vh] = pg::svd(x);
    return pg::matmul(u * s, vh);
  };
  const auto nearest = [](const Tensor& x) {
    const auto [u, s, vh] = pg::svd(x);
    return pg::matmul(u, vh);
  };
  const Tensor thin = pg::matmul(pg::randn({6, 3}, rng), pg::randn({3, 4}, rng));
  const Tensor tiny = pg::tensor({{1.0, 0.0}, {0.0, 1e-6}, {0.0, 0.0}});
  for (const Tensor& x : {thin, pg::transpose(thin), tiny})
    CHECK(deviation(gradient_of(rebuilt, x), pg::ones_like(x)) < 1e-4);
  CHECK(error_in(gradient_of(nearest, tiny)[2], {1.0, 1e6}) < 1e-5);
}

TEST_CASE("superposing three points, which lie in a plane, has a second derivative") {
  pg::Rng rng(0);
  const Tensor target = pg::randn({3, 3}, rng, DType::float64);
  CHECK(pg::gradcheck(
      {.order = 2}, [&](const Tensor& x) { return superposed_error(x, target); }, pg::randn({3, 3}, rng)));
}

TEST_CASE("a length that is a whole number is exact, also among many zeros and tiny vectors") {
  for (const DType dtype : float_types) {
    CHECK(pg::norm(pg::tensor({2, 10, 11}, dtype)).item() == 15);
    for (const Index zeros : {0, 99}) {
      const Tensor rows =
          pg::concatenate({pg::tensor({{0x3p-100, 0x4p-100}}, dtype), pg::zeros({zeros, 2}), pg::ones({99, 2})});
      CHECK(pg::norm(rows, 2, 1).at({0}) == 0x5p-100);
    }
  }
}

TEST_CASE("roll takes a shift beyond 32 bits") {
  CHECK(same_bits(pg::roll(pg::arange(3), Index{1} << 32, 0), pg::tensor({2, 0, 1})));
}

TEST_CASE("a NaN among the targets hides none that is out of range") {
  const Tensor targets = pg::tensor({not_a_number, 1.5});
  CHECK_ERROR(pg::binary_cross_entropy(pg::ones({2}), targets), "outside [0, 1]");
  CHECK_ERROR(pg::cross_entropy(pg::ones({2}), targets), "outside [0, 1]");
}
