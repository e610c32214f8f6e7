#include <future>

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
  const auto pass = [&](const std::function<Tensor(const Tensor&)>& elsewhere, bool recomputes = false) {
    pg::Tape tape;
    const Tensor x = tape.watch(pg::ones({3}));
    const Tensor branch = std::async(std::launch::async, elsewhere, x).get();
    const auto add = [](const Tensor& a, const Tensor& b) { return a + b; };
    const pg::Gradients gradients =
        tape.backward(pg::sum(model.head(recomputes ? pg::recompute(add, x, branch) : x + branch)));
    gradients[x];
    sgd.step(gradients);
  };
  CHECK_ERROR(pass(pg::exp), "on another thread");
  CHECK_ERROR(pass(pg::exp, true), "on another thread");
  CHECK_ERROR(pass([&](const Tensor&) { return model.trunk(pg::ones({3})); }), "trunk/weights went into the loss");
  const auto under_own_tape = [&](const Tensor& /*x*/) {
    const pg::Tape own;
    return model.trunk(pg::ones({3}));
  };
  CHECK_ERROR(pass(under_own_tape), "under another Tape");
  pass(pg::stop_gradient);
}

TEST_CASE("a gradient from one tape, in the loss of another, is an error that points to grad") {
  const TwoParts model;
  const Tensor x = pg::ones({5, 3});
  const auto energy = [&](const Tensor& at) { return pg::sum(pg::tanh(model.trunk(at))); };
  pg::Tape first;
  const Tensor watched = first.watch(x);
  const pg::Gradients earlier = first.backward(energy(watched));
  const auto second = [&](const Tensor& term, bool reads_input = false) {
    pg::Tape tape;
    const Tensor again = tape.watch(x);
    const pg::Gradients gradients =
        tape.backward(pg::sum(pg::square(term)) + energy(again) + pg::sum(model.head(again)));
    gradients[model.head.weights];
    return reads_input ? gradients[again] : gradients[model.trunk.weights];
  };
  for (const Tensor& term : {earlier[watched], -earlier[watched], pg::norm(earlier[model.trunk.weights]) * 2}) {
    CHECK_ERROR(second(term), "pg::grad");
    CHECK_ERROR(second(term, true), "pg::grad");
    CHECK(all_finite(second(pg::stop_gradient(term))));
  }
  CHECK_ERROR(second(pg::grad(energy, x)), "before the Tape opened");
}

TEST_CASE("an input can be moved along its own gradient, and watched again") {
  const TwoParts model;
  Tensor x = pg::ones({3});
  double last = infinity;
  for (int step = 0; step < 3; ++step) {
    pg::Tape tape;
    tape.watch(x);
    const pg::Gradients gradients = tape.backward(pg::sum(pg::square(model.trunk(x))));
    CHECK(gradients.loss() < std::exchange(last, gradients.loss()));
    x -= 0.01 * gradients[x];
  }
}

TEST_CASE("an earlier tape's result is an error for just the parameters that it came from") {
  const TwoParts model;
  pg::Tape first;
  const Tensor features = model.trunk(pg::ones({3}));
  first.backward(pg::sum(model.head(features)));
  const auto second = [&](const Tensor& x) {
    pg::Tape tape;
    return tape.backward(pg::sum(model.head(x)));
  };
  CHECK_ERROR(second(features)[model.trunk.weights], "under another Tape");
  CHECK(!second(features).missed(model.head.weights));
  CHECK(!second(pg::stop_gradient(features)).missed(model.trunk.weights));
}

TEST_CASE("record may not hide a parameter that its output was computed from") {
  const pg::Parameter weight(pg::ones({2}));
  pg::Tape tape;
  const Tensor x = tape.watch(pg::ones({2}));
  const Tensor y = pg::record("scale", x * weight, {x}, [](const Tensor& grad, auto& to) { to.add(0, grad); });
  const pg::Gradients gradients = tape.backward(pg::sum(y));
  CHECK_ERROR(gradients[weight], "that record did not list");
  CHECK(same_bits(gradients[x], pg::ones({2})));
}

TEST_CASE("a number that is only logged may use anything") {
  const TwoParts model;
  const Tensor x = pg::ones({3});
  const Tensor before = model.trunk(x);
  const Tensor old_bias = model.trunk.bias;
  model.trunk.bias.assign(x);
  const Tensor old_gradient = pg::grad([&](const Tensor& v) { return pg::sum(model.trunk(v)); }, x);
  pg::Tape tape;
  const Tensor h = model.trunk(x);
  CHECK(std::isfinite(pg::mean(h - before + old_bias * old_gradient).item()));
  CHECK(same_bits(tape.backward(pg::sum(h))[model.trunk.bias], x));
}

TEST_CASE("under NoGrad, an operation that changes nothing still gives a constant") {
  using T = const Tensor&;
  const std::vector<std::function<Tensor(T)>> identities{pg::contiguous,
                                                         [](T h) { return pg::cast(h, h.dtype()); },
                                                         [](T h) { return pg::reshape(h, {-1}); },
                                                         [](T h) { return pg::dropout(h, 0.1, nullptr); },
                                                         [](T h) { return pg::slice(h, 0, 0); },
                                                         [](T h) { return pg::permute(h, {0}); },
                                                         [](T h) { return pg::transpose(h, 0, 0); },
                                                         [](T h) { return pg::broadcast_to(h, h.shape()); },
                                                         [](T h) { return pg::sum_to(h, h.shape()); },
                                                         [](T h) { return pg::flip(h, pg::Axes{}); },
                                                         [](T h) { return pg::chunk(h, 1)[0]; },
                                                         [](T h) { return pg::einsum("i->i", h); },
                                                         [](T h) { return pg::with_tame_padding(h, {}); },
                                                         [](T h) { return pg::recompute([](T v) { return v; }, h); }};
  for (const Index size : {100, 100'000}) {
    for (std::size_t i = 0; i < identities.size(); ++i) {
      const auto function = [&](T x) {
        const Tensor h = x * 1;
        const Tensor target = (pg::NoGrad(), identities[i](h));
        return h * target;
      };
      CHECK_MESSAGE(gradient_of(function, pg::ones({size})).at({0}) == 1, i);
    }
  }
}

TEST_CASE("a tensor cannot be watched after it has been used") {
  using T = const Tensor&;
  const TwoParts model;
  const std::vector<std::function<Tensor(T)>> uses{model.trunk, pg::exp, [](T x) { return pg::transpose(x); },
                                                   [&](T x) { return pg::recompute(model.trunk, x); }};
  for (const Index rows : {2, 20'000}) {
    for (const auto& use : uses) {
      for (const bool is_intermediate : {false, true}) {
        pg::Tape tape;
        Tensor x = is_intermediate ? model.trunk(pg::ones({rows, 3})) : pg::ones({rows, 3});
        use(x);
        CHECK_ERROR(tape.watch(x), "has been used under the tape already");
      }
    }
  }
  pg::Tape tape;
  Tensor x = pg::cast(pg::ones({2}), DType::float32);
  Tensor other = pg::ones({2});
  pg::contiguous(other);
  (void)(pg::NoGrad(), pg::grad([&](T v) { return pg::sum(v * other); }, x));
  CHECK_ERROR(tape.watch(other), "has been used under the tape already");
  const Tensor constants = pg::stop_gradient(x) * (x > 0);
  tape.watch(x);
  CHECK(same_bits(tape.backward(pg::sum(constants * x))[x], pg::ones({2})));
}

TEST_CASE("watching a tracked tensor counts the uses of all its copies") {
  const pg::Parameter weight(pg::tensor(3.0));
  pg::Tape tape;
  const Tensor watched = tape.watch(weight.value());
  const Tensor squared = weight * weight;
  const Tensor middle = tape.watch(squared);
  const pg::Gradients gradients = tape.backward(squared + middle);
  CHECK(gradients[middle].item() == 2);
  CHECK(gradients[watched].item() == 12);
  CHECK(gradients[weight].item() == 12);
}

TEST_CASE("a set of identities agrees with std::set") {
  pg::Rng rng(0);
  std::vector<std::pair<pg::IdentitySet, std::set<Index>>> sets(1);
  for (int step = 0; step < 300; ++step) {
    auto [ours, theirs] = sets[rng.below(std::ssize(sets))];
    const auto& [our_other, their_other] = sets[rng.below(std::ssize(sets))];
    const Index member = 1 + rng.below(Index{2} << rng.below(11));
    (ours |= our_other) |= pg::IdentitySet(member);
    theirs.insert(their_other.begin(), their_other.end());
    theirs.insert(member);
    if (step % 3 == 0) {
      const Index gone = *std::next(theirs.begin(), rng.below(std::ssize(theirs)));
      ours -= pg::IdentitySet(gone);
      theirs.erase(gone);
    }
    if (step % 7 == 0) {
      const auto& [our_part, their_part] = sets[rng.below(std::ssize(sets))];
      ours -= our_part;
      for (const Index gone : their_part) theirs.erase(gone);
    }
    std::set<Index> found;
    for (Index i = 0; i < 2100; ++i) {
      if (ours.contains(i)) found.insert(i);
    }
    CHECK((found == theirs && ours.empty() == theirs.empty()));
    sets.emplace_back(ours, theirs);
  }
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

TEST_CASE("a parameter's old value is an error under a later tape") {
  pg::LayerNorm model(1, {.offset = false});
  pg::SGD sgd(model, {.learning_rate = 0.1});
  const Tensor kept = model.scale;
  const auto step = [&](const std::function<Tensor()>& loss) {
    pg::Tape tape;
    sgd.step(tape.backward(pg::sum(loss())));
  };
  step([&] { return pg::square(kept); });
  CHECK_ERROR(step([&] { return pg::square(kept); }), "a parameter's old value");
  CHECK_ERROR(step([&] { return pg::recompute(pg::square, kept); }), "a parameter's old value");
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
