// Values at the edges of what floating point can hold.
#include <numbers>

#include "tests/support.hpp"

TEST_CASE("sigmoid saturates cleanly") {
  const Tensor x = pg::tensor({-200.0, -90.0, 90.0, 200.0});
  CHECK(deviation(pg::sigmoid(x), pg::tensor({0, 0, 1, 1})) < 1e-30);
  CHECK(deviation(gradient_of(pg::sigmoid, x), pg::zeros({4})) < 1e-30);
}

TEST_CASE("element-wise functions follow the standard library over the whole range") {
  std::vector<double> values{0, infinity, -infinity, not_a_number};
  for (const double size :
       {1e-310, 1e-40, 1e-20, 1e-5, 0.3, 1.0, 3.0, 9.0, 20.0, 86.0, 88.5, 100.0, 700.0, 720.0, 1e10, 1e30}) {
    values.insert(values.end(), {size, -size});
  }
  struct Function {
    std::string name;
    Tensor (*ours)(const Tensor&);
    double (*theirs)(double);
    double floor;  // The error is relative to the result, or to this if that is larger.
  };
  const std::vector<Function> functions{
      {"exp", pg::exp, [](double v) { return std::exp(v); }, 0},
      {"log", pg::log, [](double v) { return std::log(v); }, 0},
      {"sqrt", pg::sqrt, [](double v) { return std::sqrt(v); }, 0},
      {"tanh", pg::tanh, [](double v) { return std::tanh(v); }, 0},
      {"sigmoid", pg::sigmoid, [](double v) { return 1 / (1 + std::exp(-v)); }, 1e-30},
      {"softplus", pg::softplus, [](double v) { return v > 40 ? v : std::log1p(std::exp(v)); }, 1e-30},
      {"gelu", pg::gelu, [](double v) { return v * std::erfc(-v / std::numbers::sqrt2) / 2; }, 1}};
  for (const DType dtype : float_types) {
    for (const Function& function : functions) {
      for (const double value : values) {
        const Tensor x = pg::full({19}, value, dtype);
        const double want = pg::full({}, function.theirs(x.at({0})), dtype).item();
        const double got = function.ours(x).at({0});
        INFO(function.name, "(", value, ") in ", dtype, " is ", got, ", not ", want);
        const double allowed = (dtype == DType::float32 ? 1e-6 : 1e-14) * std::max(std::abs(want), function.floor);
        CHECK((std::isfinite(want) ? std::abs(got - want) <= allowed
                                   : got == want || (std::isnan(got) && std::isnan(want))));
      }
    }
  }
}

TEST_CASE("layer_norm keeps its digits when the mean is large") {
  CHECK(std::abs(pg::layer_norm(100 + pg::arange(16) / 1000).at({0}) + 1.34) < 0.01);
  const Tensor offset = pg::arange(256) * 0.5;
  const auto norm = [&](const Tensor& x) { return pg::layer_norm(x, {}, offset); };
  CHECK(same_bits(norm(pg::full({256}, 1234)), offset));
  CHECK(all_finite(gradient_of([&](const Tensor& x) { return norm(x) * offset; }, pg::full({256}, 1234))));
}

TEST_CASE("softmax and the cross-entropies take huge logits") {
  const Tensor logits = pg::tensor({{1e4, -1e4, 0.0}});
  CHECK(pg::softmax(logits).to_vector() == std::vector<double>{1, 0, 0});
  CHECK(all_finite(gradient_of([](const Tensor& x) { return pg::softmax(x) * x; }, logits)));
  const auto loss = [](const Tensor& x) { return pg::cross_entropy(x, pg::tensor({1})); };
  CHECK(loss(logits).item() == 2e4);
  CHECK(gradient_of(loss, logits).to_vector() == std::vector<double>{1, -1, 0});
  const auto binary = [](const Tensor& x) { return 3 * pg::binary_cross_entropy(x, pg::tensor({{0, 0, 1}})); };
  CHECK(binary(logits).item() == doctest::Approx(1e4 + std::numbers::ln2));
  CHECK(deviation(gradient_of(binary, logits), pg::tensor({{1.0, 0.0, -0.5}})) < 1e-6);
}

TEST_CASE("a fully masked row attends uniformly, with finite gradients, in every type and block of queries") {
  pg::Rng rng(0);
  for (const DType dtype : float_types) {
    for (const Index keys : {1, 5, 16, 61}) {
      const Tensor x = pg::randn({2, keys, 3}, rng, dtype);
      const Tensor all_but_last_row = pg::reshape(pg::arange(keys) < keys - 1, {1, keys, 1});
      for (const Tensor& mask : {all_but_last_row, pg::zeros({1, 1, keys})}) {
        const auto attend = [&](const Tensor& v) {
          return pg::attention(
              v, v, v,
              {.bias = pg::unsqueeze(pg::transpose(pg::slice(pg::select(v, 0, 0), 1, 0, 1)), 0), .mask = mask});
        };
        CHECK(deviation(pg::select(attend(x), 1, -1), pg::mean(x, 1)) < 1e-6);
        CHECK(all_finite(gradient_of(attend, x)));
        CHECK(pg::gradcheck(attend, x));
      }
    }
  }
}

TEST_CASE("a loss ignores what is masked, and is zero if everything is") {
  const Tensor logits = pg::tensor({{0.5, 1.0}, {not_a_number, infinity}});
  const Tensor targets = pg::tensor({{1.0, 0.0}, {not_a_number, -1.0}});
  using Loss = std::function<Tensor(const Tensor&, const Tensor&)>;
  for (const Loss& loss : std::vector<Loss>{
           [&](auto&x, auto&mask) {
             return pg::cross_entropy(x, pg::tensor({0, -1}), mask);
           },
           [&](auto&x, auto&mask) { return pg::binary_cross_entropy(x, targets, pg::unsqueeze(mask, 1)); },
           [&](auto&x, auto&mask) { return pg::squared_error(x, targets, pg::unsqueeze(mask, 1)); }}) {
    CHECK(loss(logits, pg::zeros({2})).item() == 0);
    CHECK(gradient_of([&](auto& x) { return loss(x, pg::zeros({2})); }, logits).to_vector() == std::vector<double>(4));
    CHECK(loss(logits, pg::tensor({true, false})).item() > 0);
    CHECK(all_finite(gradient_of([&](auto& x) { return loss(x, pg::tensor({1, 0})); }, logits)));
    CHECK_ERROR(loss(logits, pg::tensor({-1, 0})), "negative weight");
  }
}

TEST_CASE("long float32 sums keep their digits") {
  CHECK(std::abs(pg::mean(pg::full({20'000'000}, 0.1)).item() - 0.1) < 1e-6);
  CHECK(std::abs(pg::mean(pg::full({2'000'000, 2}, 0.1), 0).at({1}) - 0.1) < 1e-6);
  const auto often = [](const Tensor& x) { return pg::gather(x, pg::zeros({1'000'000}, DType::int64)) * 0.1; };
  CHECK(std::abs(gradient_of(often, pg::ones({1})).item() - 1e5) < 0.1);
}

TEST_CASE("a NaN is never turned into a number") {
  for (const DType dtype : float_types) {
    for (const Index place : {0, 7, 18, 36}) {
      const Tensor x = pg::where(pg::arange(37) == place, not_a_number, pg::cast(pg::arange(37) - 9, dtype));
      const Tensor column = pg::unsqueeze(x, 1);
      for (const Tensor& y :
           {pg::relu(x), pg::abs(x), pg::silu(x), pg::maximum(x, 99), pg::maximum(99, x), pg::minimum(x, 0),
            pg::minimum(0, x), pg::clamp(x, 0, 1), pg::softmax(x), pg::log_softmax(x), pg::layer_norm(x)}) {
        CHECK(std::isnan(y.at({place})));
      }
      CHECK(std::isnan(pg::max(x).item()));
      CHECK(std::isnan(pg::min(pg::stack({x, x}, 1), 0).at({1})));
      CHECK(std::isnan(pg::attention(pg::ones({1, 1}, dtype), column, pg::ones_like(column)).item()));
      CHECK(pg::argmax(x).item() == place);
    }
  }
}

TEST_CASE("ties share the gradient, and a value on a bound of clamp keeps it") {
  const Tensor x = pg::tensor({2.0, 1.0, 2.0});
  CHECK(gradient_of([](auto& v) { return pg::max(v); }, x).to_vector() == std::vector<double>{0.5, 0, 0.5});
  CHECK(gradient_of([](auto& v) { return pg::maximum(v, 1); }, x).to_vector() == std::vector<double>{1, 0.5, 1});
  CHECK(gradient_of([](auto& v) { return pg::clamp(v, 1, 1.5); }, x).to_vector() == std::vector<double>{0, 1, 0});
  CHECK(gradient_of([](auto& v) { return pg::pow(v - 1, 0) + pg::pow(0, v); }, x).to_vector() ==
        std::vector<double>(3));
  CHECK(pg::argmax(x).item() == 0);
}

TEST_CASE("NaN and infinity give PyTorch's values and gradients, or the limit where that gives NaN") {
  const Tensor one = pg::tensor({1.0});
  CHECK(std::isnan(pg::clamp(one, not_a_number, 2).item()));
  CHECK(std::isnan(pg::clamp(one, 0, not_a_number).item()));
  const Tensor nan = pg::tensor({not_a_number});
  CHECK(gradient_of(pg::abs, nan).item() == 0);
  CHECK(gradient_of([](auto& x) { return pg::clamp(x, 0, 1); }, nan).item() == 0);

  const auto loss = [](const Tensor& x) { return pg::binary_cross_entropy(x, pg::tensor({0.0, 1.0})); };
  const Tensor certain = pg::tensor({-infinity, infinity});
  CHECK(loss(certain).item() == 0);
  CHECK(gradient_of(loss, certain).to_vector() == std::vector<double>{0, 0});
  CHECK(loss(-certain).item() == infinity);
}

TEST_CASE("layer_norm has no gradient over one channel, and takes the largest finite values") {
  pg::Rng rng(0);
  const Tensor weights = pg::randn({50, 1}, rng);
  const auto narrow = [&](const Tensor& x) { return pg::layer_norm(x, pg::tensor({1.37})) * weights; };
  CHECK(pg::max(pg::abs(gradient_of(narrow, pg::randn({50, 1}, rng)))).item() == 0);

  for (const DType dtype : float_types) {
    const Tensor x = pg::tanh(pg::randn({21, 11}, rng, dtype));
    const Tensor cotangent = pg::randn_like(x, rng);
    const auto normalised = [&](const Tensor& v) { return pg::layer_norm(v, {}, {}, 0) * cotangent; };
    for (const double huge : dtype == DType::float32 ? std::array{1e20, 3e38} : std::array{1e160, 1.7e308}) {
      const Tensor factor = pg::where(pg::randint({21, 1}, 2, rng), pg::full({}, huge, dtype), 1);
      CHECK(deviation(normalised(x * factor), normalised(x)) < tolerance_for(dtype));
      CHECK(deviation(gradient_of(normalised, x * factor) * factor, gradient_of(normalised, x)) < tolerance_for(dtype));
    }
  }
}

TEST_CASE("integers and bools keep their type, and a range may have floats") {
  CHECK(same_bits(pg::pow(pg::tensor({3, -1, 0}), 39), pg::tensor({Index{4052555153018976267}, Index{-1}, Index{0}})));
  CHECK_ERROR(pg::pow(pg::tensor({2}), -1), "make the base or the exponent a float");
  CHECK_ERROR(pg::pow(10, pg::arange(30)), "does not fit");
  CHECK(same_bits(pg::relu(pg::tensor({-2, 16777217})), pg::tensor({0, 16777217})));
  const Tensor flags = pg::tensor({true, false});
  CHECK(same_bits(pg::maximum(flags, !flags), pg::tensor({true, true})));
  CHECK(same_bits(pg::minimum(flags, true), flags));
  CHECK(same_bits(pg::abs(flags), flags));

  CHECK(same_bits(pg::arange(2.0, 22.0, 1.25), 2 + 1.25 * pg::arange(16)));
  CHECK(same_bits(pg::arange(2.5), pg::tensor({0.0, 1.0, 2.0})));
  CHECK_ERROR(pg::arange(0, 1, 0.0), "arange");
}
