// Operations of your own, with their gradients written by hand, and what gradcheck says when one is wrong.
#include <iostream>
#include <pairgrad/framework/xtensor.hpp>
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

// Doubles each row's distance from its mean.
pg::Tensor spread(const pg::Tensor& x) {
  static const auto map = [](const pg::Tensor& rows) { return 2 * rows - pg::mean(rows, -1, true); };
  const auto forward = [](const pg::Call& call) { return map(call.inputs[0]); };
  // The map is linear and symmetric, so it is its own gradient rule.
  const auto rule = [](const pg::Tensor& grad, const pg::Call&, pg::InputGradients& to) { to.add(0, map(grad)); };
  return pg::operate({.name = "spread",
                      .shape = x.shape(),
                      .dtype = x.dtype(),
                      .forward = forward,
                      .rule = rule,
                      .reads = pg::reads::nothing,
                      .tiling = {.axes = "...C->...C"}},
                     {x});
}

// Each row over its root mean square, times a scale for each channel: x [..., C] and scale [C] -> [..., C]
pg::Tensor row_norm(const pg::Tensor& input, const pg::Tensor& scale) {
  static const auto root = [](const pg::Tensor& x) { return pg::sqrt(pg::mean(pg::square(x), -1, true) + 1e-6); };
  const auto forward = [](const pg::Call& call) { return call.inputs[0] / root(call.inputs[0]) * call.inputs[1]; };
  const auto rule = [](const pg::Tensor& grad, const pg::Call& call, pg::InputGradients& inputs) {
    const pg::Tensor size = root(call.inputs[0]);
    const pg::Tensor unit = call.inputs[0] / size;
    const pg::Tensor scaled = grad * call.inputs[1];
    if (inputs.wanted(0)) inputs.add(0, (scaled - unit * pg::mean(scaled * unit, -1, true)) / size);
    if (inputs.wanted(1)) inputs.add(1, pg::sum_to(grad * unit, inputs.shape(1)));
  };
  return pg::operate({.name = "row_norm",
                      .shape = input.shape(),
                      .dtype = input.dtype(),
                      .forward = forward,
                      .rule = rule,
                      .reads = pg::reads::inputs(0, 1),
                      .tiling = {.axes = "...C,C->...C"}},
                     {input, scale});
}

// x / (1 + |x|)
pg::Tensor softsign(const pg::Tensor& input) {
  return pg::elementwise(
      "softsign", {input},
      [](pg::Elements x) { return pg::evaluate([](const auto& v) { return v / (1 + xt::abs(v)); }, x[0]); },
      [](const pg::Tensor& grad, pg::Elements x, pg::InputGradients& inputs) {
        const auto slope = [](const auto& g, const auto& v) { return g / xt::square(1 + xt::abs(v)); };
        inputs.add(0, pg::evaluate(slope, grad, x[0]));
      });
}

// The order of the rows reversed.
pg::Tensor upside_down(const pg::Tensor& x) {
  const auto flip = [](const auto& v) { return xt::flip(v, 0); };
  return pg::record(
      "upside_down", pg::evaluate(flip, x), {x},
      [flip](const pg::Tensor& grad, pg::InputGradients& inputs) { inputs.add(0, pg::evaluate(flip, grad)); });
}

// Softsign again, but the gradient forgets the square.
pg::Tensor careless_softsign(const pg::Tensor& x) {
  return pg::record("softsign", softsign(x), {x}, [x](const pg::Tensor& grad, pg::InputGradients& inputs) {
    inputs.add(0, grad / (1 + pg::abs(x)));
  });
}

int main() {
  pg::Rng rng(0);
  const pg::Tensor x = pg::randn({40, 30, 3}, rng);
  const auto both = [](const pg::Tensor& pair) { return upside_down(softsign(spread(pair))); };

  const pg::GradcheckReport twice = pg::gradcheck({.order = 2}, row_norm, x, pg::randn({3}, rng));
  const pg::GradcheckReport right = pg::gradcheck(both, x);
  const pg::GradcheckReport wrong = pg::gradcheck(careless_softsign, x);
  std::cout << twice << "\n\n" << right << "\n\n" << wrong << '\n';
  return twice.passed() && right.passed() && !wrong.passed() ? 0 : 1;
}
