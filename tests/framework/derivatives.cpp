#include <future>
#include <pairgrad/framework/xtensor.hpp>

#include "tests/support.hpp"

namespace {

using T = const Tensor&;

Tensor cubes(T x) { return x * x * x; }
Tensor total_of_cubes(T x) { return pg::sum(cubes(x)); }

// Runs a check with no tape, under one, under NoGrad, and on tiles that are replayed.
void in_every_scope(const std::function<void()>& check) {
  check();
  {
    const pg::NoGrad paused;
    check();
  }
  const pg::Tape tape;
  check();
  const pg::TilingScope scope({.rows = 1, .lean_above_bytes = 0});
  check();
}

// The gradient of a loss on the gradient of sum(function(x)).
Tensor second_gradient(const std::function<Tensor(T)>& function, T x) {
  return gradient_of([&](T v) { return pg::square(pg::grad([&](T u) { return pg::sum(function(u)); }, v)) + v; }, x);
}

Tensor recorded_square(T x) {
  return pg::record("my_square", x * x, {x}, [x](T grad, pg::InputGradients& inputs) { inputs.add(0, 2 * grad * x); });
}

}  // namespace

TEST_CASE("the derivatives of a cube are exact, in every scope") {
  const Tensor x = pg::tensor({1.0, 2.0});
  in_every_scope([&] {
    const auto [value, slope] = pg::value_and_grad(total_of_cubes, x);
    CHECK(value.item() == 9);
    CHECK(same_bits(slope, pg::tensor({3.0, 12.0})));
    const auto [same, pushed] = pg::jvp(cubes, x, pg::tensor({2.0, 1.0}));
    CHECK(same_bits(same, cubes(x)));
    CHECK(same_bits(pushed, pg::tensor({6.0, 12.0})));
    CHECK(same_bits(pg::vjp(cubes, x, pg::tensor({0, 1})).second, pg::tensor({0.0, 12.0})));
    CHECK(same_bits(pg::jacobian(cubes, x), pg::tensor({{3.0, 0.0}, {0.0, 12.0}})));
    CHECK(same_bits(pg::hessian(total_of_cubes, x), pg::tensor({{6.0, 0.0}, {0.0, 12.0}})));
    CHECK(pg::jacobian(cubes, pg::ones({0, 2})).shape() == Shape{0, 2, 0, 2});
    CHECK(same_bits(pg::hessian([](T v) { return pg::sum(v); }, x), pg::zeros({2, 2})));
  });
}

TEST_CASE("derivatives nest to any order, and tell their variables apart") {
  in_every_scope([] {
    std::function<Tensor(T)> derivative = [](T x) { return pg::exp(2 * x); };
    for (int order = 1; order <= 5; ++order) {
      derivative = [lower = derivative](T x) { return pg::grad(lower, x); };
      CHECK(derivative(pg::tensor(0.0)).item() == 1 << order);
    }
    // d/dx [x * d/dy (x + y)] is 1, also where y starts from x itself.
    const auto outer = [](T x) { return x * pg::grad([&](T y) { return x + y; }, x); };
    CHECK(pg::grad(outer, pg::tensor(5.0)).item() == 1);
    const auto along = [](T x) { return pg::jvp(cubes, x, x).second; };
    CHECK(pg::jvp(along, pg::tensor(2.0), pg::tensor(1.0)).second.item() == 36);
  });
}

TEST_CASE("x may be several tensors, in any kind of list") {
  const Tensor a = pg::tensor({1.0, 2.0});
  const Tensor b = pg::tensor(3.0, DType::float64);
  const auto f = [](T u, T v) { return pg::sum(u * u * v); };
  const auto of_list = [&](const auto& list) { return f(list[0], list[1]); };
  in_every_scope([&] {
    const auto check = [](T by_a, T by_b) {
      CHECK(same_bits(by_a, pg::tensor({6.0, 12.0})));
      CHECK(same_bits(by_b, pg::tensor(5.0, DType::float64)));
    };
    std::apply(check, pg::grad(f, {a, b}));
    std::apply(check, pg::grad(f, std::tuple{a, b}));
    std::apply(check, pg::grad(f, std::tie(a, b)));
    std::apply(check, pg::grad(f, std::pair{a, b}));
    std::apply(check, pg::grad(of_list, std::array{a, b}));
    std::apply(check, pg::grad([&](const std::vector<Tensor>& list) { return of_list(list); }, {a, b}));
    std::apply(check, pg::vjp(f, {a, b}, pg::ones({})).second);
    std::apply(check, pg::jacobian(f, {a, b}));
    CHECK(pg::grad(of_list, std::vector{a, b})[1].item() == 5);
    CHECK(pg::jvp(f, {a, b}, {pg::ones({2}), pg::ones({})}).second.item() == 23);
    CHECK(pg::hessian(f, {a, b})[0][1].to_vector() == std::vector<double>{2, 4});
    const auto both = [](T x) { return std::pair{x * x, x}; };
    CHECK(pg::vjp(both, b, {b, b}).second.item() == 21);
    CHECK(pg::jvp(both, b, b).second.first.item() == 18);
    CHECK(pg::grad(cubes, pg::Parameter(b)).item() == 27);
  });
}

TEST_CASE("a gradient taken under NoGrad is a constant, and one taken under a tape trains") {
  const pg::Parameter weight(pg::tensor(3.0));
  const auto slope = [&] { return pg::grad([&](T x) { return weight * x * x; }, pg::tensor(2.0)); };
  pg::Tape tape;
  const Tensor constant = (pg::NoGrad(), slope());
  CHECK(tape.backward(slope() * constant)[weight].item() == 4 * 12);
}

TEST_CASE("a parameter that stands for a tensor makes a module a function of its weights") {
  pg::Rng rng(0);
  const pg::Linear layer(1, 1, rng, {.bias = false});
  const auto loss = [&](const Tensor& weights) {
    pg::Linear copy = layer;
    copy.weights = pg::Parameter::standing_for(weights);
    return pg::sum(pg::pow(copy(pg::full({1}, 2)), 3));
  };
  const Tensor weights = pg::full({1, 1}, 0.5);
  CHECK(pg::grad(loss, weights).item() == 6);
  CHECK(pg::hessian(loss, weights).item() == 24);
  CHECK_THROWS_AS(pg::Parameter::standing_for(weights).assign(weights), pg::Error);
}

TEST_CASE("second derivatives hold with masks, dropout and recompute, inside and out") {
  pg::Rng rng(0);
  const pg::PairStack stack({.blocks = 1, .block = {.channels = 4, .heads = 2, .swiglu = true}, .recompute = true},
                            rng);
  const Tensor present = pg::tensor({1, 1, 0});
  const Tensor pair = pg::randn({3, 3, 4}, rng);
  CHECK(pg::gradcheck({.order = 2}, stack, pair, pg::unsqueeze(present, 1) * present, &rng));
  CHECK(pg::gradcheck({.order = 2}, pg::SelfAttention({.channels = 4, .heads = 2, .dropout = 0.3}, rng), pair, present,
                      &rng));
  const auto forces = [](const pg::PairStack& model, T x, pg::Rng* noise) {
    return pg::grad([&](T at) { return pg::sum(pg::sin(model(at, {}, noise))); }, x);
  };
  CHECK(pg::gradcheck([&](T x) { return pg::recompute(forces, stack, x, &rng); }, pair));
}

TEST_CASE("zero distances, masked rows and padding have finite second derivatives") {
  const Tensor points = pg::tensor({{0.0, 0.0}, {0.0, 0.0}, {1.0, 2.0}});
  const Tensor blind = pg::tensor({{0.0}, {-infinity}, {0.0}});
  const Tensor kept = pg::tensor({1, 0, 1});
  const std::vector<std::function<Tensor(T)>> functions{
      [](T x) { return pg::cdist(x, x); },
      [](T x) { return pg::cdist(x, x, 1.5) + pg::cdist(x, x, 1) + pg::cdist(x, x, 3) + pg::cdist(x, x, infinity); },
      [](T x) { return pg::atan2(pg::select(x, 1, 0), pg::select(x, 1, 1)); },
      [](T x) { return pg::pow(x, 0) + pg::pow(x, 1) + pg::pow(x, 2); },
      [](T x) { return pg::layer_norm(x) * x; },
      [&](T x) { return pg::attention(x, x, x, {.mask = pg::unsqueeze(kept, 1)}); },
      [&](T x) { return pg::attention(x, x, x, {.bias = blind, .key_mask = kept}); },
      [&](T x) { return pg::where(kept, pg::logsumexp(x + blind, -1), 0); },
      [&](T x) {
        return pg::cross_entropy(x + blind, pg::tensor({0, -1, 1}), kept);
      },
      [&](T x) {
        return pg::cross_entropy(x + blind, pg::full({3, 2}, 0.5), kept);
      },
      [&](T x) {
        return pg::binary_cross_entropy(x + blind, pg::ones({3, 2}), pg::unsqueeze(kept, 1));
      },
      [&](T x) { return pg::squared_error(x, x * x + blind, pg::unsqueeze(kept, 1)); }};
  for (std::size_t i = 0; i < functions.size(); ++i)
    CHECK_MESSAGE(all_finite(second_gradient(functions[i], points)), i);
}

TEST_CASE("a gradient that happens to be zero keeps its derivative") {
  const Tensor x = pg::tensor({{2.0, 0.5}, {0.5, -1.0}}, DType::float64);
  const std::vector<std::function<Tensor(T)>> functions{[](T v) {
                                                          return pg::cross_entropy(v, pg::tensor({0, 1}));
                                                        },
                                                        [](T v) { return pg::eigh(v + pg::transpose(v))[1]; },
                                                        [](T v) { return pg::svd(v)[0]; }};
  // At its minimum, the Hessian of a squared error is 2 JᵀJ.
  for (const auto& f : functions) {
    const Tensor target = f(x);
    const Tensor j = pg::reshape(pg::jacobian(f, x), {-1, 4});
    const Tensor found = pg::hessian([&](T v) { return pg::sum(pg::square(f(v) - target)); }, x);
    CHECK(deviation(pg::reshape(found, {4, 4}), 2 * pg::matmul(pg::transpose(j), j)) < 1e-12);
  }
}

TEST_CASE("the determinant has every derivative everywhere, while a degenerate decomposition says that it has not") {
  const Tensor turned = pg::tensor({{0, 0, 0, 1}, {0, 0, -1, 0}, {0, -1, 0, 0}, {1, 0, 0, 0}});
  for (const Tensor& x : {pg::eye(2), pg::zeros({2, 2})})
    CHECK(deviation(pg::reshape(pg::hessian(pg::det, x), {4, 4}), turned) == 0);
  CHECK_ERROR(second_gradient([](T x) { return pg::square(pg::eigh(x)[0]); }, pg::eye(2)),
              "eigh has no second derivative");
  CHECK_ERROR(second_gradient([](T x) { return pg::square(pg::svd(x)[1]); }, pg::eye(2)),
              "svd has no second derivative");
}

TEST_CASE("a rule that is not declared differentiable gives a first derivative, and names itself at the second") {
  const auto by_elements = [](T input) {
    return pg::elementwise(
        "my_square", {input}, [](pg::Elements x) { return x[0] * x[0]; },
        [](T grad, pg::Elements x, pg::InputGradients& inputs) {
          inputs.add(0, pg::evaluate([](const auto& g, const auto& v) { return 2 * g * v; }, grad, x[0]));
        });
  };
  for (const Index size : {2, 100'000}) {
    const Tensor x = pg::full({size}, 3);
    for (const auto& square : std::array<std::function<Tensor(T)>, 2>{recorded_square, by_elements}) {
      in_every_scope(
          [&] { CHECK(pg::grad([&](T v) { return pg::sum(square(v)); }, pg::slice(x, 0, 0, 2)).at({0}) == 6); });
      CHECK_ERROR(second_gradient(square, x), "my_square has no second derivative");
      CHECK_ERROR(pg::jvp(square, x, x), "my_square has no second derivative");
      // Off the path from the argument, its first derivative is all that is needed.
      const auto scaled = [&](T w) { return pg::grad([&](T v) { return pg::sum(v * square(w)); }, x); };
      CHECK(gradient_of(scaled, x).at({0}) == 6);
    }
  }
}

TEST_CASE("a path that grad cannot see is an error") {
  const Tensor x = pg::ones({2});
  in_every_scope([&] {
    CHECK_ERROR(pg::grad([](T v) { return pg::sum(v + std::async(std::launch::async, pg::exp, v).get()); }, x),
                "another thread");
  });
}

TEST_CASE("misusing a derivative gives an error that says what to do") {
  const Tensor x = pg::ones({2});
  in_every_scope([&] {
    CHECK_ERROR(pg::grad(cubes, x), "reduce that with sum or mean");
    CHECK_ERROR(pg::hessian(cubes, x), "hessian: the function must return one float");
    CHECK_ERROR(pg::grad(total_of_cubes, pg::arange(2)), "only float types");
    CHECK_ERROR(pg::grad(total_of_cubes, Tensor{}), "undefined");
    CHECK_ERROR(pg::vjp(cubes, x, pg::ones({3})), "cotangent 0 is [3], but must be [2]");
    CHECK_ERROR(pg::jvp(cubes, x, pg::ones({})), "tangent 0 is [], but must be [2]");
  });
}

TEST_CASE("gradcheck at the second order names the parameter whose term is missing") {
  struct Careless {
    pg::Parameter weight{pg::ones({3})};
    void visit(pg::Visitor& v) { v("weight", weight); }
    Tensor operator()(T x) const {
      const auto rule = [](T g, const pg::Call& call, pg::InputGradients& inputs) {
        inputs.add(0, g * Tensor(call[1]));
        inputs.add(1, g * call.inputs[0]);
      };
      const auto forward = [](const pg::Call& call) { return call.inputs[0] * call.inputs[1]; };
      return pg::operate({.name = "scale", .shape = x.shape(), .dtype = x.dtype(), .forward = forward, .rule = rule},
                         {x, weight});
    }
  };
  const Tensor x = pg::tensor({0.5, -2.0, 3.0});
  CHECK(pg::gradcheck(Careless{}, x));
  const pg::GradcheckReport report = pg::gradcheck({.order = 2}, Careless{}, x);
  CHECK(report.rows[0].verdict == pg::GradcheckReport::Verdict::correct);
  CHECK_MENTIONS(to_string(report), "weight   [3]  WRONG");
  CHECK_MENTIONS(to_string(report), "(at order 2)");
  CHECK_ERROR(pg::gradcheck({.order = 2}, recorded_square, x), "my_square has no second derivative");
  CHECK_ERROR(pg::gradcheck({.order = 0}, cubes, x), "at least 1");
}

TEST_CASE("a loss on a gradient keeps none of the N^3 logits beyond the tape's budget" * doctest::test_suite("slow")) {
  pg::Rng rng(0);
  const pg::TriangleAttention module = randomized(pg::TriangleAttention({.channels = 4, .heads = 2}, rng), rng);
  const Tensor pair = pg::randn({300, 300, 4}, rng);
  const pg::TilingScope scope({.lean_above_bytes = 0});
  const double logits = 300.0 * 300 * 300 * 2 * 4;
  CHECK(peak_bytes([&] { second_gradient([&](T x) { return module(x, pg::ones({300, 300})); }, pair); }) < logits / 3);
}
