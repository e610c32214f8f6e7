#include <future>
#include <pairgrad/framework/xtensor.hpp>

#include "tests/support.hpp"

namespace {

struct TwoParts {
  pg::Rng rng{0};
  pg::Linear trunk{3, 3, rng};
  pg::Linear head{3, 1, rng};

  void visit(pg::Visitor& v) {
    v("trunk", trunk);
    v("head", head);
  }
};

double changing_factor = 0;

}  // namespace

TEST_CASE("a branch of the loss that ran on another thread is an error") {
  const TwoParts model;
  pg::SGD sgd(model);
  pg::Tape tape;
  const Tensor x = tape.watch(pg::ones({3}));
  const Tensor from_input = std::async(std::launch::async, [&] { return pg::exp(x * 2); }).get();
  CHECK_ERROR(x + from_input, "on another thread");
  CHECK_ERROR(pg::recompute([](const Tensor& a, const Tensor& b) { return a + b; }, x, from_input),
              "on another thread");
  const auto under_own_tape = [&] {
    const pg::Tape own;
    return model.trunk(pg::ones({3}));
  };
  CHECK_ERROR(x + std::async(std::launch::async, under_own_tape).get(), "under another Tape");
  const Tensor from_weights = std::async(std::launch::async, [&] { return model.trunk(pg::ones({3})); }).get();
  const pg::Gradients gradients = tape.backward(pg::sum(model.head(x + from_weights)));
  CHECK_ERROR(gradients[model.trunk.weights], "on another thread");
  CHECK_ERROR(sgd.step(gradients), "trunk/weights went into the loss");
}

TEST_CASE("a trunk computed before the tape is an error if it was to train, unless that is said to be meant") {
  const TwoParts model;
  for (const Index rows : {2, 20'000}) {
    const Tensor input = pg::ones({rows, 3});
    const auto step = [&](const pg::Parameters& trained, const Tensor& features, bool recomputes = false) {
      pg::SGD sgd(trained, {.learning_rate = 1e-6});
      pg::Tape tape;
      const Tensor x = pg::tanh(features);
      return sgd.step(tape.backward(pg::sum(recomputes ? pg::recompute(model.head, x) : model.head(x))));
    };
    CHECK_ERROR(step(model, model.trunk(input)), "before the Tape opened");
    CHECK_ERROR(step(model, pg::recompute(model.trunk, input), true), "before the Tape opened");
    CHECK_ERROR(step(model, pg::transpose(model.trunk.weights)), "trunk/weights");
    CHECK(step(model, pg::stop_gradient(model.trunk(input))) > 0);
    const Tensor without_gradient = (pg::NoGrad(), model.trunk(input));
    CHECK(step(model, without_gradient) > 0);
    CHECK(step(model, pg::cast(model.trunk(input) > -9, DType::float32)) > 0);
    CHECK(step(model.head, model.trunk(input)) > 0);
    CHECK(step(pg::Parameters(model).only("head"), model.trunk(input)) > 0);
    CHECK(step(model, TwoParts().trunk(input)) > 0);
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

TEST_CASE("a parameter's old value is an error under a later tape") {
  pg::LayerNorm model(1, {.offset = false});
  pg::SGD sgd(model, {.learning_rate = 0.1});
  const Tensor kept = model.scale;
  const auto step = [&](const std::function<Tensor()>& loss) {
    pg::Tape tape;
    sgd.step(tape.backward(pg::sum(loss())));
  };
  step([&] { return pg::square(kept); });
  CHECK_ERROR(step([&] { return pg::square(kept); }), "keep the Parameter itself");
  CHECK_ERROR(step([&] { return pg::recompute(pg::square, kept); }), "keep the Parameter itself");
  step([&] { return pg::square(model.scale - pg::stop_gradient(kept)); });
  CHECK((model.scale - kept).item() == doctest::Approx(-0.16));
}

TEST_CASE("a function that is run again or later must give the same result") {
  for (const Shape& shape : {Shape{1}, {300, 200}}) {
    changing_factor = 3;
    pg::Tape tape;
    const Tensor x = tape.watch(pg::ones(shape));
    const auto scale_first = [](const Tensor& v) {
      return v * pg::where(pg::reshape(pg::arange(v.size()), v.shape()) == 0, changing_factor, -1e9);
    };
    const Tensor loss = pg::sum(pg::recompute(scale_first, x));
    changing_factor = 3.1;
    CHECK_ERROR(tape.backward(loss), "another result in its second run");
  }
  const Tensor waiting = pg::elementwise(
      "scale", {pg::ones({300, 200})}, [](pg::Elements x) { return x[0] * changing_factor; }, nullptr);
  changing_factor = 4;
  CHECK_ERROR(pg::compute(waiting), "changed after the call");
}

TEST_CASE("a finished tape's tensor is a constant inside recompute too") {
  Tensor old;
  {
    pg::Tape tape;
    old = tape.watch(pg::full({1, 1}, 2)) * 1;
  }
  const auto function = [](const Tensor& v, const Tensor& constant) {
    return pg::attention(v, v, v * constant, {.dropout = constant});
  };
  CHECK(gradient_of([&](auto& x) { return pg::recompute(function, x, old); }, pg::ones({1, 1})).item() == 4);
}
