#include "tests/support.hpp"

TEST_CASE("broadcast operands get gradients of their own shapes") {
  pg::Tape tape;
  const Tensor column = tape.watch(pg::ones({4, 1}));
  Tensor row = pg::full({1, 4}, 2);
  tape.watch(row);
  const pg::Gradients gradients = tape.backward(pg::sum(column * row));
  CHECK(gradients.loss() == 32);
  CHECK(same_bits(gradients[column], pg::full({4, 1}, 8)));
  CHECK(same_bits(gradients[row], pg::full({1, 4}, 4)));
}

TEST_CASE("watching an intermediate result does not cut the path behind it") {
  pg::Tape tape;
  const Tensor x = tape.watch(pg::tensor(3.0));
  const Tensor unused = tape.watch(pg::ones({2}));
  const Tensor middle = tape.watch(x * x);
  const pg::Gradients gradients = tape.backward(5 * middle);
  CHECK(gradients[middle].item() == 5);
  CHECK(gradients[x].item() == 30);
  CHECK(!gradients.contains(unused));
  CHECK(same_bits(gradients[unused], pg::zeros({2})));
  CHECK_ERROR(gradients[pg::ones({2})], "tape.watch");
}

TEST_CASE("adding gradients in place never changes a tensor that someone holds") {
  const Tensor cotangent = pg::ones({3, 3});
  pg::Tape tape;
  const Tensor a = tape.watch(pg::ones({3, 3}));
  const Tensor b = tape.watch(pg::ones({3, 3}));
  const Tensor first = pg::linear(a, pg::ones({3, 3})) + 2 * b;
  const pg::TilingScope scope({.rows = 2});
  const pg::Gradients gradients = tape.backward(first + (a + b), cotangent);
  CHECK(same_bits(cotangent, pg::ones({3, 3})));
  CHECK(same_bits(gradients[a], pg::full({3, 3}, 4)));
  CHECK(same_bits(gradients[b], pg::full({3, 3}, 3)));
}

TEST_CASE("a chain of a million operations needs no recursion") {
  const auto chain = [](Tensor x) {
    for (int i = 0; i < 1'000'000; ++i)
      x = pg::record("same", x, {x}, [x](auto& grad, auto& inputs) { inputs.add(0, grad); });
    return x;
  };
  CHECK(gradient_of(chain, pg::ones({})).item() == 1);
  pg::Tape dropped;
  CHECK(pg::is_tracked(chain(dropped.watch(pg::ones({})))));
}

TEST_CASE("memory stays flat without a tape, and over steps on inputs of varying length") {
  const Threads one(1);
  pg::Rng rng(0);
  const pg::Transition module({.channels = 16}, rng);
  const auto held_after = [&](int steps, bool taped) {
    pg::Rng lengths(1);
    Tensor carried = pg::ones({16});
    for (int step = 0; step < steps; ++step) {
      std::optional<pg::Tape> tape;
      if (taped) tape.emplace();
      carried = pg::mean(module(pg::ones({50 + lengths.below(400), 16}) + carried), 0);
      if (taped) tape->backward(pg::sum(carried));
    }
    return pg::held_memory();
  };
  for (const bool taped : {false, true}) {
    pg::release_cached_memory();
    const std::size_t warm = held_after(500, taped);
    CHECK(held_after(500, taped) == warm);
  }
}

TEST_CASE("misusing a tape gives an error that says what to do") {
  const pg::Parameter weight(pg::ones({2}));
  const Tensor early = pg::sum(weight * 2);
  pg::Tape tape;
  CHECK_ERROR(tape.backward(early), "open the Tape before");
  CHECK_ERROR(tape.backward(weight * 2), "sum or mean, or pass a cotangent");
  CHECK_ERROR(tape.backward(weight * 2, pg::ones({3})), "[2]");
  CHECK_ERROR(tape.watch(pg::arange(2)), "only float types");
  CHECK_ERROR(pg::Tape{}, "use pg::grad");
  const Tensor loss = pg::sum(weight * weight);
  const pg::Gradients gradients = tape.backward(loss);
  CHECK_ERROR(tape.backward(loss), "open a new Tape");

  pg::Tape next;
  CHECK_ERROR(next.backward(loss), "open the Tape before");
  CHECK(next.backward(pg::sum(pg::stop_gradient(gradients[weight]) * weight))[weight].at({0}) == 2);
}

TEST_CASE("a gradient of the wrong shape or type is refused, naming its operation") {
  for (const Tensor& wrong : {pg::ones({3}), pg::ones({2}, DType::float64)}) {
    const auto faulty = [&](const Tensor& x) {
      return pg::record("mine", x, {x}, [=](auto&, auto& inputs) { inputs.add(0, wrong); });
    };
    CHECK_ERROR(gradient_of(faulty, pg::ones({2})), "mine: input 0 is float32 [2], but its gradient is");
  }
}

TEST_CASE("NoGrad pauses recording, and lets another tape run") {
  const auto function = [](const Tensor& x) {
    const Tensor slope = [&] {
      const pg::NoGrad paused;
      CHECK(!pg::is_tracked(x));
      return gradient_of(pg::square, x) * x;
    }();
    return slope * x;
  };
  CHECK(gradient_of(function, pg::tensor(3.0)).item() == 18);
}

TEST_CASE("a parameter changed before backward gives the gradients of the forward that ran") {
  const pg::Parameter weight(pg::tensor(3.0));
  pg::Tape tape;
  const Tensor loss = weight * weight;
  weight.assign(pg::tensor(100.0));
  CHECK(tape.backward(loss)[weight].item() == 6);
  CHECK_ERROR(weight.assign(pg::ones({2})), "float32 [], but the value float32 [2]");
}
