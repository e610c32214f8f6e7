#include "tests/support.hpp"

namespace {

using Verdict = pg::GradcheckReport::Verdict;
using Rule = std::function<Tensor(const Tensor& grad, const Tensor& x)>;

// `y`, whose gradient with respect to `x` is whatever the rule says.
Tensor with_gradient(const Tensor& y, const Tensor& x, const Rule& rule) {
  return pg::record("planted", y, {x}, [=](const Tensor& grad, auto& inputs) {
    if (const Tensor gradient = rule(grad, x); gradient.defined()) inputs.add(0, gradient);
  });
}

// A module whose second parameter goes through `function`. Its first is always right.
struct Planted {
  std::function<Tensor(const Tensor&)> function;
  pg::Parameter suspect;
  pg::Parameter sound{pg::ones({})};

  void visit(pg::Visitor& v) {
    v("sound", sound);
    v("suspect", suspect);
  }
  Tensor operator()() const { return function(suspect) * sound; }
};

struct Fault {
  std::string name;
  std::function<Tensor(const Tensor&)> forward;
  Rule backward;
};

Tensor only_at(const Tensor& x, Index flat) { return pg::reshape(pg::arange(x.size()) == flat, x.shape()); }

}  // namespace

TEST_CASE("gradcheck catches planted faults, naming the parameter, the element and both values") {
  using T = const Tensor&;
  const std::vector<Fault> faults{
      {"1% too large", pg::square, [](T g, T x) { return 2.02 * g * x; }},
      {"0.01% too large", pg::exp, [](T g, T x) { return 1.0001 * g * pg::exp(x); }},
      {"the wrong sign", pg::square, [](T g, T x) { return -2 * g * x; }},
      {"no gradient at all", pg::square, [](T, T) { return Tensor{}; }},
      {"zeros", pg::square, [](T g, T) { return 0 * g; }},
      {"a NaN in one element", pg::square, [](T g, T x) { return pg::where(only_at(x, 7), not_a_number, 2 * g * x); }},
      {"the incoming gradient ignored", pg::square, [](T, T x) { return 2 * x; }},
      {"a transpose forgotten", [](T x) { return pg::transpose(x); }, [](T g, T) { return g; }},
      {"the input used for the output", pg::tanh, [](T g, T x) { return g * (1 - x * x); }},
      {"softmax without its second term", [](T x) { return pg::softmax(x); },
       [](T g, T x) { return g * pg::softmax(x); }},
      {"a mean taken for a sum", [](T x) { return pg::mean(x); }, [](T g, T x) { return g * pg::ones_like(x); }},
      {"the wrong axis", [](T x) { return pg::sum(x, 1); }, [](T g, T x) { return g * pg::ones_like(x); }},
      {"relu letting everything through", pg::relu, [](T g, T) { return g; }},
      {"the last element dropped", pg::square,
       [](T g, T x) { return pg::where(only_at(x, x.size() - 1), 0, 2 * g * x); }},
      {"one of two uses forgotten", [](T x) { return pg::matmul(x, x); },
       [](T g, T x) { return pg::matmul(g, pg::transpose(x)); }}};
  for (const Fault& fault : faults) {
    for (const bool exhaustive : {false, true}) {
      INFO(fault.name);
      const Planted module{[&](T x) { return with_gradient(fault.forward(x), x, fault.backward); },
                           pg::Parameter(pg::zeros({5, 5}))};
      const pg::GradcheckReport report = pg::gradcheck({.exhaustive = exhaustive}, module);
      CHECK(!report);
      CHECK(report.rows.at(0).verdict == Verdict::correct);
      REQUIRE(report.rows.at(1).mismatch);
      const auto [index, analytic, numerical] = *report.rows[1].mismatch;
      CHECK_MENTIONS(
          to_string(report),
          fmt::format("suspect  [5, 5]  WRONG at {}: backward gives {:.8g}, the numerical derivative is {:.8g}", index,
                      analytic, numerical));
    }
  }
}

TEST_CASE("gradcheck finds one element that is 1% wrong in a large tensor") {
  pg::Rng rng(0);
  const Tensor x = pg::randn({400, 500}, rng);
  const auto function = [](const Tensor& v) {
    return with_gradient(pg::exp(v), v,
                         [](auto& g, auto& u) { return g * pg::exp(u) * (1 + 0.01 * only_at(u, 123 * 500 + 45)); });
  };
  const auto mismatch = pg::gradcheck(function, x).rows.at(0).mismatch;
  REQUIRE(mismatch);
  CHECK(mismatch->index == Shape{123, 45});
  CHECK(mismatch->analytic / mismatch->numerical == doctest::Approx(1.01));
}

TEST_CASE("zero weights hide no fault, and the float32 module is left untouched") {
  struct Fresh {
    pg::Linear out;
    void visit(pg::Visitor& v) { v("out", out); }
    Tensor operator()(const Tensor& x) const {
      return out(with_gradient(x, x, [](auto& g, auto&) { return 2 * g; }));
    }
  };
  pg::Rng rng(0);
  const Fresh module{pg::Linear(3, 2, rng, {.init = pg::Init::zero})};
  const Tensor x = pg::randn({4, 3}, rng);
  CHECK(pg::gradcheck(module, x).rows.at(0).verdict == Verdict::wrong);
  CHECK(same_bits(module.out.weights, pg::zeros({3, 2})));
  CHECK(pg::gradcheck({.random_parameters = false}, module, x));
}

TEST_CASE("gradcheck flags an unused parameter, and one that visit omits") {
  struct Careless {
    pg::Linear used, spare, forgotten;
    void visit(pg::Visitor& v) {
      v("used", used);
      v("spare", spare);
    }
    Tensor operator()(const Tensor& x) const { return forgotten(used(x)); }
  };
  pg::Rng rng(0);
  const Careless module{{3, 4, rng}, {3, 3, rng}, {4, 7, rng, {.bias = false}}};
  const pg::GradcheckReport report = pg::gradcheck(module, pg::randn({2, 3}, rng));
  CHECK(!report);
  CHECK_MENTIONS(to_string(report), "used/weights   [3, 4]  ok");
  CHECK_MENTIONS(to_string(report), "spare/weights  [3, 3]  UNUSED");
  CHECK_MENTIONS(to_string(report), "[4, 7]  MISSING FROM visit");

  // A plain function has no visit, so what it captures is simply checked.
  const pg::GradcheckReport captured =
      pg::gradcheck([&](const Tensor& x) { return module(x); }, pg::randn({2, 3}, rng));
  CHECK(captured);
  CHECK(captured.rows.size() == 4);
}

TEST_CASE("gradcheck raises no false alarm") {
  using T = const Tensor&;
  pg::Rng rng(0);
  const Tensor x = pg::randn({4, 6}, rng);
  const Tensor constant = pg::randn({6, 2}, rng);
  const Tensor at_kinks = pg::tensor({0.0, 1e-7, -1e-9, 3e-6, 2.0});
  CHECK(pg::gradcheck(pg::relu, at_kinks));
  CHECK(pg::gradcheck(
      {.exhaustive = true},
      [](T v) {
        return std::pair{pg::relu(v), pg::relu(-v)};
      },
      at_kinks));
  CHECK(pg::gradcheck(pg::relu, pg::relu(pg::randn({300, 300}, rng))));
  CHECK(pg::gradcheck([](T v) { return pg::sum(pg::softmax(v)); }, x));
  CHECK(pg::gradcheck([](T v) { return pg::layer_norm(v); }, 100 + pg::arange(16) / 1000));
  CHECK(pg::gradcheck(pg::log, pg::tensor({1e-4, 0.5, 30.0})));
  CHECK(pg::gradcheck([](T v) { return v + 1e6; }, x));
  CHECK(pg::gradcheck([&](T v) { return pg::matmul(pg::cast(v, DType::float32), constant); }, x));

  const auto masked = [](T v, T mask, T rows) { return pg::gather(pg::attention(v, v, v, {.key_mask = mask}), rows); };
  const pg::GradcheckReport report = pg::gradcheck(masked, x, pg::tensor({1.0, 0.0, 1.0, 1.0}), pg::tensor({3, 0}));
  CHECK(report);
  CHECK(report.rows.at(1).verdict == Verdict::held_fixed);
  CHECK(report.rows.at(2).verdict == Verdict::held_fixed);
}

TEST_CASE("gradcheck holds dropout fixed, however the Rng gets there, and leaves it as it was") {
  pg::Rng rng(0);
  const Tensor x = pg::randn({4, 6}, rng);
  const pg::Rng::State before = rng.state();
  CHECK(pg::gradcheck(pg::Dropout(0.5), x, &rng));
  CHECK(pg::gradcheck([&](const Tensor& v) { return pg::dropout(v, 0.5, &rng); }, x));
  CHECK(pg::gradcheck([&](const Tensor& v) { return pg::recompute(pg::Dropout(0.5), v, &rng); }, x));
  CHECK(rng.state() == before);
}

TEST_CASE("gradcheck says so when it cannot check") {
  pg::Rng rng(0);
  int calls = 0;
  CHECK_MENTIONS(to_string(pg::gradcheck([&](auto& x) { return x * ++calls; }, pg::randn({2}, rng))),
                 "another result each time");
  CHECK_MENTIONS(to_string(pg::gradcheck(pg::log, pg::tensor(-2.0))), "NaN");
  CHECK_MENTIONS(to_string(pg::gradcheck(pg::exp, pg::ones({3}))), "FAILED\n  no gradient was checked");
  CHECK(pg::gradcheck([](auto& x) { return Tensor(pg::kernels::contiguous(x)); }, pg::randn({2}, rng))
            .rows.at(0)
            .verdict == Verdict::wrong);
}

TEST_CASE("huge and tiny values neither hide a fault from gradcheck nor fake one") {
  using T = const Tensor&;
  pg::Rng rng(0);
  const Tensor x = pg::randn({4, 4}, rng);
  const Tensor diagonal = pg::one_hot(pg::arange(4), 4);
  for (const double factor : {1.0, 1.01, -1.0}) {
    const auto scaled = [=](T v) { return with_gradient(v, v, [=](T g, T) { return g * factor; }); };
    for (const Tensor& kept :
         {pg::tril(pg::ones({4, 4})), diagonal + pg::one_hot(3 - pg::arange(4), 4), pg::triu(pg::ones({4, 4}), 1)}) {
      const auto filled = [&](T v) { return pg::where(kept, scaled(v), -1e9); };
      CHECK(pg::gradcheck(filled, x).passed() == (factor == 1));
      CHECK(pg::gradcheck([&](T v) { return pg::log_softmax(filled(v)); }, x).passed() == (factor == 1));
      CHECK(pg::gradcheck([&](T bias) { return pg::softmax(scaled(bias)); }, pg::where(kept || diagonal, x, -1e9))
                .passed() == (factor == 1));
    }
    CHECK(pg::gradcheck([&](T v) { return scaled(v) + 1; }, x * 1e-12).passed() == (factor == 1));
    CHECK(pg::gradcheck([&](T v) { return pg::log(scaled(v)); }, (x * x + 1) * 1e-12).passed() == (factor == 1));
    CHECK(pg::gradcheck([&](T v) { return scaled(v) * 1e9; }, x).passed() == (factor == 1));
  }
}

TEST_CASE("gradcheck takes a function that makes its own module") {
  pg::Rng rng(0);
  const Tensor x = pg::randn({4, 3}, rng);
  CHECK(pg::gradcheck([](const Tensor& v) { return pg::LayerNorm(3)(v); }, x));
}

TEST_CASE("rounding never passes a wrong gradient") {
  using T = const Tensor&;
  pg::Rng rng(0);
  for (const Index count : {1, 6, 300}) {
    const Tensor x = 3 + pg::rand({count}, rng, DType::float64);
    const auto check = [&](double factor, double offset, const Tensor& input) {
      return pg::gradcheck(
          [=](T v) { return with_gradient(v * v, v, [=](T g, T u) { return 2 * factor * g * u; }) + offset; }, input);
    };
    for (const double offset : {1e6, 1e8, 1e10, 1e13, 1e17}) {
      for (const double factor : {-1.0, 0.0, 1.01}) CHECK_MESSAGE(!check(factor, offset, x), offset, " ", factor);
      CHECK(check(1, offset, x).rows.at(0).verdict != Verdict::wrong);
    }
    CHECK(check(1, 1e6, x));
    CHECK_MENTIONS(to_string(check(1, 1e17, x)), "rounding");
    CHECK(check(1.05, 0, x + 1e9).rows.at(0).verdict == Verdict::wrong);
    CHECK(check(1, 0, x + 1e9));
  }
}

TEST_CASE("a mask that is added is not taken for a wrong gradient") {
  const Tensor mask = pg::tril(pg::ones({4, 4}), -1);
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    pg::Rng rng(seed);
    for (const double large : {1e4, 1e9, 1e12, 1e30}) {
      const auto report = pg::gradcheck(
          {.seed = seed}, [&](auto& x) { return pg::softmax(x + large * (mask - 1)); }, pg::randn({4, 4}, rng));
      CHECK_MESSAGE((report.passed() || mentions(to_string(report), "rounding")), report);
    }
  }
}

TEST_CASE("gradcheck holds stopped values fixed, and still finds a fault beside them") {
  using T = const Tensor&;
  pg::Rng rng(0);
  const pg::Linear layer(3, 3, rng);
  const Tensor x = pg::randn({2, 3}, rng);
  for (const double factor : {1.0, 1.01}) {
    const auto cycle = [&](T v, T previous) {
      return with_gradient(v, v, [=](T g, T) { return g * factor; }) * pg::tanh(layer(v + previous));
    };
    CHECK(pg::gradcheck([&](T v) { return cycle(v, pg::stop_gradient(cycle(v, v))); }, x).passed() == (factor == 1));
    CHECK(pg::gradcheck([&](T v) { return cycle(v, [&] { return pg::NoGrad(), cycle(v, v); }()); }, x).passed() ==
          (factor == 1));
  }
  CHECK(pg::gradcheck(
      [](T v) { return with_gradient(pg::square(pg::stop_gradient(v)), v, [](T g, T u) { return 2 * g * u; }); }, x));
}

TEST_CASE("gradcheck throws what the function would throw in its own types") {
  pg::Rng rng(0);
  const pg::Linear narrow(3, 3, rng);
  const pg::Linear wide = pg::cast(narrow, DType::float64);
  const Tensor x = pg::randn({2, 3}, rng);
  CHECK_ERROR(pg::gradcheck([&](const Tensor& v) { return wide(narrow(v)); }, x), "give them one type");
  CHECK(pg::gradcheck(narrow, pg::cast(x, DType::float64)));
}

TEST_CASE("what a user's operation stops within itself is not held fixed") {
  using T = const Tensor&;
  pg::Rng rng(0);
  const Tensor x = pg::randn({5}, rng);
  for (const double factor : {2.0, 0.0}) {
    const auto squared = [=](T v) {
      const Tensor y = (pg::NoGrad(), v * v);
      return with_gradient(y, v, [=](T g, T u) { return factor * g * u; });
    };
    CHECK(pg::gradcheck([&](T v) { return squared(v) + v; }, x).passed() == (factor == 2));
    CHECK(pg::gradcheck([&](T v) { return squared(v * pg::stop_gradient(v)) + v; }, x).passed() == (factor == 2));
    CHECK(pg::gradcheck([&](T v) { return v * [&] { return pg::NoGrad(), squared(v); }(); }, x));
  }
}

TEST_CASE("infinite, tiny and saturated values raise no false alarm") {
  pg::Rng rng(1);
  CHECK(pg::gradcheck([](auto& v) { return pg::softmax(v); }, pg::tensor({-infinity, 0.3, 2.0})));
  CHECK(pg::gradcheck(pg::log, pg::tensor({1e-6, 0.3, 1.0, 5.0, 100.0})));
  const Tensor labels = pg::arange(3);
  const auto confident = [&](auto& v) { return pg::cross_entropy(v + 20 * pg::one_hot(labels, 4), labels); };
  CHECK(pg::gradcheck(confident, pg::randn({3, 4}, rng)).rows.at(0).verdict != Verdict::wrong);
}
