#include "tests/support.hpp"

namespace {

struct Two {
  pg::Parameter a{pg::ones({2})};
  pg::Parameter b{pg::ones({3})};

  void visit(pg::Visitor& v) {
    v("a", a);
    v("b", b);
  }
  Tensor loss() const { return pg::sum(a) + pg::sum(b); }
};

pg::Gradients gradients_of(const std::function<Tensor()>& loss) {
  pg::Tape tape;
  return tape.backward(loss());
}

}  // namespace

TEST_CASE("Adam adds epsilon after the bias correction") {
  const Two model;
  pg::Adam(model, {.learning_rate = 0.5}).step(gradients_of([&] { return model.loss() * 1e-8; }));
  CHECK(model.a.value().at({0}) == doctest::Approx(0.75));
}

TEST_CASE("a layer used twice gets the summed gradient and one step") {
  struct Shared {
    Two first, second;
    void visit(pg::Visitor& v) {
      v("first", first);
      v("second", second);
    }
  };
  const Two layer;
  pg::SGD sgd(Shared{layer, layer}, {.learning_rate = 0.25});
  CHECK(sgd.step(gradients_of([&] { return layer.loss() + 2 * layer.loss(); })) == doctest::Approx(3 * std::sqrt(5)));
  CHECK(layer.a.value().at({0}) == 0.25);
}

TEST_CASE("a value that is not finite changes nothing, and the error names the step and the parameter") {
  const Two model;
  pg::Adam adam(model);
  adam.step(gradients_of([&] { return model.loss(); }));
  const pg::NamedTensors weights = pg::weights_of(model);
  const pg::NamedTensors state = adam.state();
  CHECK_ERROR(adam.step(gradients_of([&] { return model.loss() + pg::sum(pg::sqrt(model.b * 0)); })),
              "step 2: the gradient of b is not finite");
  CHECK_ERROR(adam.step(gradients_of([&] { return model.loss() + infinity; })), "step 2: the loss is not finite");
  CHECK_ERROR(adam.step(gradients_of([&] { return model.loss() + 1e30 * pg::sum(model.b); })),
              "step 2: the update of b is not finite");
  CHECK(same_bits(pg::weights_of(model), weights));
  CHECK(same_bits(adam.state(), state));
}

TEST_CASE("a parameter that the optimizer was not given is reported, unless leaving it out was asked for") {
  const Two model;
  const Two other;
  const auto both = [&] { return model.loss() + other.loss(); };
  CHECK_ERROR(pg::SGD(model).step(gradients_of(both)), "a parameter of shape [2] that the optimizer was not given");
  CHECK_ERROR(pg::Parameters(model) + other, "name them");

  const pg::Parameters all = pg::Parameters(model, "model") + pg::Parameters(other, "other");
  pg::SGD(all.only("*/a").except("other"), {.learning_rate = 1}).step(gradients_of(both));
  CHECK(both().item() == 8);
  CHECK(model.a.value().at({0}) == 0);
  CHECK_ERROR(all.only("c"), "no path matches");

  pg::freeze(other);
  pg::freeze(model, "a");
  pg::SGD(model, {.learning_rate = 1, .weight_decay = 1}).step(gradients_of(both));
  CHECK(both().item() == 2);
}

TEST_CASE("schedules warm up and fall along a cosine") {
  CHECK(pg::warmup(4)(0) == 0.25);
  CHECK(pg::warmup(4)(9) == 1);
  CHECK(pg::cosine(10, 0.2)(5) == doctest::Approx(0.6));
  CHECK(pg::cosine(10, 0.2)(99) == doctest::Approx(0.2));
  const Two model;
  pg::SGD sgd(model, {.learning_rate = 2, .schedule = pg::warmup_cosine(4, 100)});
  sgd.step(gradients_of([&] { return model.loss(); }));
  CHECK(model.a.value().at({0}) == 0.5);
  CHECK(sgd.learning_rate() == 1);
}

TEST_CASE("optimizers refuse bad options and another's state") {
  const Two model;
  CHECK_ERROR(pg::Adam(model, {.learning_rate = -1}), "Adam: learning_rate must be finite and not negative, but is -1");
  CHECK_ERROR(pg::SGD(model, {.momentum = not_a_number}), "momentum");
  CHECK_ERROR(pg::Adam(model, {.beta2 = 1}), "below 1");
  CHECK_ERROR(pg::Adam(pg::Dropout(0.1)), "no parameter to train");
  CHECK_ERROR(pg::warmup(0), "positive");
  CHECK_ERROR(pg::Adam(model).set_state(pg::SGD(model).state()), "has no a/mean");
}

TEST_CASE("an optimizer of one's own needs no moments, and a parameter may hold an infinity") {
  struct Plain : pg::Optimizer {
    explicit Plain(const pg::Parameters& parameters)
        : Optimizer(parameters, {"Plain", {}, {}, {{"learning_rate", 1}, {"max_gradient_norm", 0}}}) {}
    void update(Slot& slot, const Tensor& gradient, double rate) const override { slot.value -= rate * gradient; }
  };
  const Two model;
  model.a.assign(pg::tensor({0.0, -infinity}));
  Plain(model).step(gradients_of([&] { return pg::sum(pg::exp(model.a)); }));
  CHECK(model.a.value().to_vector() == std::vector{-1.0, -infinity});
}

TEST_CASE("an infinite parameter stays so, while the rest train and are checked") {
  for (const bool is_adam : {false, true}) {
    pg::LayerNorm model(2, {.scale = false});
    const auto step = [&](double rate) {
      model.offset.assign(pg::tensor({-infinity, 1.0}));
      pg::SGD sgd(model, {.learning_rate = rate, .weight_decay = 0.1});
      pg::Adam adam(model, {.learning_rate = rate, .weight_decay = 0.1});
      pg::Tape tape;
      (is_adam ? static_cast<pg::Optimizer&>(adam) : sgd).step(tape.backward(pg::sum(pg::exp(model.offset))));
    };
    step(0.1);
    CHECK(model.offset.value().at({0}) == -infinity);
    CHECK(model.offset.value().at({1}) < 0.9);
    CHECK_ERROR(step(1e39), "the update of offset is not finite");
  }
}

TEST_CASE("stepping on past the end of a cosine is an error") {
  pg::LayerNorm model(1);
  pg::SGD sgd(model, {.schedule = pg::warmup_cosine(1, 3)});
  const auto step = [&] {
    pg::Tape tape;
    sgd.step(tape.backward(pg::sum(model.offset)));
  };
  for (int i = 0; i < 4; ++i) step();
  CHECK_ERROR(step(), "reached a rate of 0");
}
