// Operations that users define: operate, elementwise, record and evaluate.
#include <pairgrad/framework/xtensor.hpp>

#include "tests/support.hpp"

namespace {

Tensor product_of(const Tensor& a, const Tensor& b) {
  return pg::elementwise(
      "product", {a, b}, [](pg::Elements x) { return x[0] * x[1]; },
      [](const Tensor& grad, pg::Elements x, pg::InputGradients& inputs) {
        inputs.add(0, grad * x[1]);
        inputs.add(1, grad * x[0]);
      });
}

const auto pass_on = [](const Tensor& grad, pg::Elements /*x*/, pg::InputGradients& inputs) { inputs.add(0, grad); };

Tensor plain_rms_norm(const Tensor& x, const Tensor& scale) { return x / pg::sqrt(pg::mean(x * x, -1, true)) * scale; }

pg::Operation rms_norm_of(const Tensor& x, const char* axes = "...C,C->...C") {
  const auto rule = [](const Tensor& g, const pg::Call& call, pg::InputGradients& inputs) {
    const Tensor root = pg::sqrt(pg::mean(pg::square(call.inputs[0]), -1, true));
    const Tensor unit = call.inputs[0] / root;
    const Tensor h = g * call.inputs[1];
    inputs.add(0, (h - unit * pg::mean(h * unit, -1, true)) / root);
    if (inputs.wanted(1)) inputs.add(1, pg::sum_to(g * unit, inputs.shape(1)));
  };
  return {.name = "rms_norm",
          .shape = x.shape(),
          .dtype = x.dtype(),
          .forward = [](const pg::Call& call) { return plain_rms_norm(call.inputs[0], call.inputs[1]); },
          .rule = rule,
          .tiling = {axes}};
}

Tensor rms_norm(const Tensor& x, const Tensor& scale) { return pg::operate(rms_norm_of(x), {x, scale}); }

double global_cap = 0;

}  // namespace

TEST_CASE("a user's row-wise operation joins the tiles, and has derivatives of any order") {
  pg::Rng rng(0);
  const Tensor x = pg::randn({200, 200, 16}, rng);
  const Tensor scale = pg::randn({16}, rng);
  const auto model = [&](auto norm) {
    return [&, norm](const Tensor& v) { return pg::sin(norm(pg::tanh(v), scale)); };
  };
  Regions regions;
  const Tensor gradient = gradient_of(model(rms_norm), x);
  CHECK(regions.count == 1);
  CHECK(deviation(gradient, gradient_of(model(plain_rms_norm), x)) < 1e-5);
  const pg::TilingScope scope({.rows = 2, .lean_above_bytes = 0});
  CHECK(pg::gradcheck(
      {.order = 3}, [](auto& v, auto& s) { return rms_norm(v * 2, s) * 2; }, pg::randn({5, 16}, rng), scale));
}

TEST_CASE("a rule that takes numbers out of a tensor has a first derivative, and an error for a second") {
  using Reader = std::function<double(const Tensor&)>;
  const auto square_by = [](const Reader& read) {
    return [read](const Tensor& x) {
      const auto rule = [read](const Tensor& g, const pg::Call& call, pg::InputGradients& inputs) {
        inputs.add(0, g * 2 * read(call.inputs[0]));
      };
      const auto forward = [](const pg::Call& call) { return pg::square(call.inputs[0]); };
      return pg::operate({.name = "mine", .shape = x.shape(), .dtype = x.dtype(), .forward = forward, .rule = rule},
                         {x});
    };
  };
  const Tensor x = pg::tensor({3.0});
  for (const Reader& read : std::vector<Reader>{[](auto& v) { return v.item(); }, [](auto& v) { return v.at({0}); },
                                                [](auto& v) { return pg::to_xtensor<double>(v)(0); },
                                                [](auto& v) { return pg::view_as_xtensor<float>(v)(0); }}) {
    const auto f = square_by(read);
    CHECK(gradient_of(f, x).item() == 6);
    CHECK(pg::grad(f, x).item() == 6);
    CHECK_ERROR(pg::hessian(f, x), "mine: its rule takes numbers out of a tensor");
    CHECK_ERROR(gradient_of([&](auto& v) { return pg::grad(f, v); }, x), "takes numbers out of a tensor");
  }
  CHECK(pg::hessian(square_by([](auto& v) { return pg::stop_gradient(v).item(); }), x).item() == 0);
}

TEST_CASE("a false description of an operation is refused, at any size") {
  const Tensor x = pg::ones({3, 4});
  const Tensor scale = pg::ones({4});
  const auto changed = [&](const std::function<void(pg::Operation&)>& change) {
    pg::Operation operation = rms_norm_of(x);
    change(operation);
    return gradient_of([&](auto& v) { return pg::operate(operation, {v, scale}); }, x);
  };
  CHECK_ERROR(pg::operate(rms_norm_of(x, "...c,c->...c"), {x, scale}),
              "its gradient for one position depends on the others");
  CHECK_ERROR(pg::operate(rms_norm_of(x, "rC,r->rC"), {x, scale}), "does not fit its axes");
  CHECK_ERROR(pg::operate(rms_norm_of(x, "rows"), {x, scale}), "must be letters");
  CHECK_ERROR(changed([](pg::Operation& it) { it.shape = {3, 5}; }), "should be float32 [3, 5], but is float32 [3, 4]");
  CHECK_ERROR(changed([](pg::Operation& it) { it.rule = {}; }), "rms_norm has no gradient rule");
  CHECK_ERROR(changed([](pg::Operation& it) { it.forward = {}; }), "no forward function");
  CHECK_ERROR(changed([](pg::Operation& it) { it.reads = pg::reads::inputs(0); }), "rms_norm: in its rule");
}

TEST_CASE("a user's element-wise operation joins the tiles, and broadcasts") {
  pg::Rng rng(0);
  const Tensor x = pg::randn({800, 800}, rng);
  Regions regions;
  const Tensor gradient = gradient_of([](auto& v) { return product_of(pg::tanh(v), v * 2); }, x);
  CHECK(regions.count == 1);
  CHECK(deviation(gradient, gradient_of([](auto& v) { return pg::tanh(v) * (v * 2); }, x)) < 1e-6);
  CHECK(pg::gradcheck(product_of, pg::randn({3, 1}, rng), pg::randn({4}, rng)));
}

TEST_CASE("a function that is falsely declared element-wise is refused, at any size") {
  const pg::Parameter scale(pg::ones({}));
  pg::Rng rng(0);
  const auto declared = [](const std::function<Tensor(pg::Elements)>& forward) {
    return pg::elementwise("mine", {pg::ones({2})}, forward, [](auto&, auto, auto&) {});
  };
  CHECK_ERROR(declared([](pg::Elements x) { return x[0] - pg::mean(x[0]); }), "depends on the others");
  CHECK_ERROR(declared([](pg::Elements x) { return pg::sum(x[0]); }), "must keep the shape");
  CHECK_ERROR(declared([&](pg::Elements x) { return x[0] * scale; }), "make that an input");
  CHECK_ERROR(declared([&](pg::Elements x) { return pg::dropout(x[0], 0.5, &rng); }), "draw outside");
}

TEST_CASE("an element-wise function gives one result at every size, whatever changes after its call") {
  for (const Index size : {100, 1'000'000}) {
    double cap = 2;
    const Tensor x = pg::full({size}, 50);
    const Tensor captured = pg::elementwise(
        "cap", {x}, [&](pg::Elements v) { return pg::minimum(v[0], cap); }, pass_on);
    cap = 10;
    CHECK(captured.at({0}) == 2);

    global_cap = 2;
    const Tensor waiting = pg::elementwise(
        "cap", {x}, [](pg::Elements v) { return pg::minimum(v[0], global_cap); }, pass_on);
    global_cap = 10;
    if (size == 100) CHECK(waiting.at({0}) == 2);
    if (size > 100) CHECK_ERROR(waiting.at({0}), "changed after the call");
  }
}

TEST_CASE("an element-wise rule that mixes elements is refused, or runs whole") {
  const auto same = [](pg::Elements x) { return x[0]; };
  const auto normalised = [](const Tensor& g, pg::Elements, pg::InputGradients& to) { to.add(0, g / pg::norm(g)); };
  const auto clipped = [](const Tensor& g, pg::Elements, pg::InputGradients& to) {
    to.add(0, g * pg::minimum(1, 100 / pg::norm(g)));
  };
  for (const Index size : {100, 100'000}) {
    const Tensor x = pg::ones({size});
    CHECK_ERROR(pg::elementwise("clip", {x}, same, normalised), "its gradient for one position depends on the others");
    CHECK_ERROR(pg::elementwise("clip", {x}, same, clipped), "its gradient for one position depends on the others");
    const auto skips_nan = [](const Tensor& g, pg::Elements, pg::InputGradients& to) {
      to.add(0, pg::where(pg::any(pg::isnan(g)), 0, g));
    };
    CHECK_ERROR(pg::elementwise("skip", {x}, same, skips_nan), "depends on the others");
    const auto with_capture = [size](const Tensor& g, pg::Elements, pg::InputGradients& to) {
      to.add(0, g * size / pg::sum(g));
    };
    const auto model = [&](const Tensor& v) { return pg::elementwise("clip", {v * 1}, same, with_capture) * 3; };
    CHECK(deviation(gradient_of(model, x), x) < 1e-6);
  }
}

TEST_CASE("evaluate without record is an error once a gradient reaches it") {
  const auto squared = [](const Tensor& x) { return pg::evaluate([](const auto& v) { return v * v; }, x); };
  const Tensor x = pg::tensor({1.0, 2.0, 3.0});
  CHECK_ERROR(gradient_of([&](auto& v) { return v + squared(v); }, x), "give it one with record");
  const auto recorded = [&](const Tensor& v) {
    return v +
           pg::record("square", squared(v) * 1, {v}, [v](const Tensor& grad, auto& to) { to.add(0, 2 * grad * v); });
  };
  CHECK(gradient_of(recorded, x).to_vector() == std::vector<double>{3, 5, 7});
}

#ifndef __SANITIZE_ADDRESS__  // It moves local variables off the stack, and reports the fault itself.
TEST_CASE("evaluate refuses an expression that refers to its own local variable") {
  const auto with_local = [](const auto& v) {
    const auto twice = v + v;
    return twice * twice;
  };
  CHECK_ERROR(pg::evaluate(with_local, pg::ones({3})), "local variable");
  const double outside = 3;
  CHECK(pg::evaluate([&](const auto& v) { return v * outside; }, pg::ones({1})).item() == 3);
}
#endif
