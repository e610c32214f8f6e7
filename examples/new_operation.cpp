// An operation of your own, with its gradient written by hand, and what gradcheck says when that is wrong.
#include <iostream>
#include <pairgrad/framework/xtensor.hpp>
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

// x / (1 + |x|)
pg::Tensor softsign(const pg::Tensor& x) {
  const pg::Tensor y = pg::evaluate([](const auto& v) { return v / (1 + xt::abs(v)); }, x);
  return pg::record("softsign", y, {x}, [x](const pg::Tensor& grad, pg::InputGradients& inputs) {
    inputs.add(0, pg::evaluate([](const auto& g, const auto& v) { return g / xt::square(1 + xt::abs(v)); }, grad, x));
  });
}

// The same, but the gradient forgets the square.
pg::Tensor careless_softsign(const pg::Tensor& x) {
  return pg::record("softsign", softsign(x), {x}, [x](const pg::Tensor& grad, pg::InputGradients& inputs) {
    inputs.add(0, grad / (1 + pg::abs(x)));
  });
}

int main() {
  pg::Rng rng(0);
  const pg::Tensor x = pg::randn({40, 30, 3}, rng);
  const auto in_tiles = [](const pg::Tensor& pair) { return pg::tiled(softsign, pair); };

  const pg::GradcheckReport right = pg::gradcheck(in_tiles, x);
  const pg::GradcheckReport wrong = pg::gradcheck(careless_softsign, x);
  std::cout << right << "\n\n" << wrong << '\n';
  return right.passed() && !wrong.passed() ? 0 : 1;
}
