#include <thread>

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

TEST_CASE("a finite gradient that overflows is named as the cause, and FiniteCheck is not advised") {
  const auto error_for = [](DType dtype, double gradient) {
    const Two model = pg::cast(Two(), dtype);
    return error_of([&] { pg::Adam(model).step(gradients_of([&] { return gradient * pg::sum(model.b); })); });
  };
  CHECK_MENTIONS(error_for(DType::float32, 1e25), "b is not finite, as its running square overflows float32");
  CHECK_MENTIONS(error_for(DType::float64, 1e200), "the gradient of b is finite, but its square overflows float64");
  CHECK(!mentions(error_for(DType::float32, 1e25) + error_for(DType::float64, 1e200), "FiniteCheck"));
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

TEST_CASE("a step works in place, with the same bits as when it may not") {
  const Threads two(2);
  for (const bool is_adam : {false, true}) {
    pg::Rng rng(0);
    const pg::Linear model(301, 299, rng), twin = pg::clone(model);
    const auto optimizer_of = [&](const pg::Linear& layer) -> std::unique_ptr<pg::Optimizer> {
      if (is_adam) return std::make_unique<pg::Adam>(layer, pg::AdamOptions{.weight_decay = 1, .max_gradient_norm = 1});
      return std::make_unique<pg::SGD>(layer, pg::SgdOptions{.momentum = 0.9, .max_gradient_norm = 1});
    };
    const auto optimizer = optimizer_of(model), other = optimizer_of(twin);
    const auto address = [&] { return model.weights.value().array().memory.get(); };
    for (int step = 0; step < 4; ++step) {
      const Tensor x = pg::randn({3, 301}, rng);
      const std::byte* before = address();
      optimizer->step(gradients_of([&] { return pg::sum(pg::tanh(model(x))); }));
      CHECK((step == 0 || address() == before));
      const pg::NamedTensors held = pg::weights_of(twin);
      other->step(gradients_of([&] { return pg::sum(pg::tanh(twin(x))); }));
    }
    CHECK(same_bits(pg::weights_of(model), pg::weights_of(twin)));
    CHECK(same_bits(optimizer->state(), other->state()));
  }
}

TEST_CASE("a step never changes a tensor that is still held") {
  const pg::Parameter w(pg::ones({2048, 1024}));  // Large enough to be deferred, and for staggered moments
  pg::SGD sgd({w}, {.learning_rate = 1, .momentum = 1});
  pg::Gradients gradients;
  gradients.set(w, pg::ones(w.shape()));
  const auto survives = [&](const std::function<Tensor()>& hold) {
    sgd.step(gradients);
    const std::vector<float> before = hold().to_vector<float>();
    const Tensor held = hold();
    sgd.step(gradients);
    return held.to_vector<float>() == before;
  };
  CHECK(survives([&] { return w.value(); }));
  CHECK(survives([&] { return pg::compute(pg::select(w, 0, 3)); }));
  CHECK(survives([&] { return sgd.state().at("0/velocity"); }));
  REQUIRE((w * 2).is_deferred());
  CHECK(survives([&] { return w * 2; }));

  const double before = 1 - 8 * 9 / 2.0;  // After eight steps, at velocities of 1 to 8
  CHECK(same_bits(w, pg::full(w.shape(), before)));
  pg::Tape tape;
  const Tensor loss = pg::compute(pg::sum(pg::square(w)));
  sgd.step(gradients);
  CHECK(tape.backward(loss)[w].at({0, 0}) == 2 * before);
}

TEST_CASE("a refused step changes nothing after steps in place, whatever makes it overflow") {
  const Two model;
  double factor = 1;
  const auto schedule = [&](Index) { return factor; };
  pg::Adam adam(model, {.schedule = schedule});
  const auto step = [&](pg::Optimizer& optimizer, double of_b = 1) {
    pg::Gradients gradients;
    gradients.set(model.a, pg::ones({2}));
    gradients.set(model.b, pg::full({3}, of_b));
    optimizer.step(gradients);
  };
  const auto refuses = [&](pg::Optimizer& optimizer, double of_b = 1) {
    // Copies of the numbers, since holding the tensors would itself keep a step from working in place.
    const auto numbers = [&] {
      return std::pair(model.a.value().to_vector(), optimizer.state().begin()->second.to_vector());
    };
    const auto before = numbers();
    return mentions(error_of([&] { step(optimizer, of_b); }), "nothing was changed") && numbers() == before;
  };
  step(adam);
  step(adam);
  CHECK(refuses(adam, 1e25));
  factor = 1e45;
  CHECK(refuses(adam));
  factor = 1;

  model.b.assign(pg::full({3}, not_a_number));
  CHECK(refuses(adam));
  CHECK_ERROR(step(adam), "b is not finite, as it holds a NaN");
  model.b.assign(pg::ones({3}));
  step(adam);
  pg::NamedTensors state = adam.state();
  state["b/square"] = pg::full({3}, -1);
  adam.set_state(std::exchange(state, {}));
  CHECK(refuses(adam));

  pg::Adam exact(model, {.beta2 = 0, .epsilon = 0});
  step(exact);
  CHECK(refuses(exact, 0));

  pg::SGD runaway(model, {.learning_rate = 0, .momentum = 1e10});
  for (int i = 0; i < 3; ++i) step(runaway, 1e9);
  CHECK(refuses(runaway));
}

TEST_CASE("a thread that reads a parameter sees it before or after a step" * doctest::test_suite("threads")) {
  const pg::Parameter w(pg::zeros({100'000}));
  pg::SGD sgd({w}, {.learning_rate = 1});
  pg::Gradients gradients;
  gradients.set(w, pg::full(w.shape(), -1));
  std::atomic<int> reads = 0, torn = 0;
  std::jthread reader([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++reads, std::this_thread::yield()) {
      const Tensor value = w;
      torn += pg::min(value).item() != pg::max(value).item();
    }
  });
  while (sgd.steps() < 300 || reads < 300) sgd.step(gradients);
  CHECK(torn == 0);
  CHECK(w.value().at({0}) == sgd.steps());
}

TEST_CASE("an optimizer takes bare parameters, which save and resume with its state") {
  const TemporaryFolder folder;
  const auto steps = [](const pg::ParameterList& list, pg::Adam& adam) {
    for (int i = 0; i < 3; ++i)
      adam.step(gradients_of([&] { return pg::sum(pg::square(list[0] * pg::sum(list[2]))); }));
  };
  const Two first, second;
  const pg::ParameterList list{first.a, {}, first.b};  // An absent one, such as a bias that is off, keeps its place.
  pg::Adam adam({first.a, {}, first.b}, {.learning_rate = 0.1});
  steps(list, adam);
  CHECK(first.b.value().at({0}) < 0.8);
  pg::save_weights(list, folder / "weights.npz");
  pg::save_arrays(folder / "adam.npz", adam.state());
  steps(list, adam);

  pg::ParameterList other{second.a, {}, second.b};
  pg::Adam resumed(std::vector<pg::Parameter>{second.a, {}, second.b}, {.learning_rate = 0.1});
  pg::load_weights(other, folder / "weights.npz");
  resumed.set_state(pg::load_arrays(folder / "adam.npz").tensors);
  steps(other, resumed);
  CHECK(same_bits(pg::weights_of(second), pg::weights_of(first)));

  CHECK_ERROR(pg::Adam({first.b, {}, first.a}).set_state(adam.state()), "has no 0/mean that is float32 [3]");
  CHECK_ERROR(pg::SGD({first.a}).step(gradients_of([&] { return first.loss(); })), "was not given");
  CHECK_ERROR(pg::SGD(std::vector<pg::Parameter>{}), "no parameter to train");
}
