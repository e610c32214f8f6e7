// Writing, checking and training a module.
#include <iostream>
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

struct GatedTriangle {
  pg::LayerNorm norm;
  pg::Linear value;
  pg::Linear gate;

  GatedTriangle(int channels, pg::Rng& rng)
      : norm(channels), value(channels, channels, rng), gate(channels, channels, rng) {}

  void visit(pg::Visitor& v) {
    v("norm", norm);
    v("value", value);
    v("gate", gate);
  }

  pg::Tensor operator()(const pg::Tensor& pair) const {
    const pg::Tensor x = norm(pair);
    const pg::Tensor edges = value(x) * pg::sigmoid(gate(x));
    return pg::einsum("ikc,jkc->ijc", edges, edges);
  }
};

int main() {
  pg::Rng rng(0);
  GatedTriangle model(8, rng);
  const GatedTriangle teacher(8, rng);
  const pg::Tensor pair = pg::randn({6, 6, 8}, rng);
  const pg::Tensor target = teacher(pair);

  const pg::GradcheckReport report = pg::gradcheck(model, pair);
  const pg::Tensor slope = pg::grad([&](const pg::Tensor& x) { return pg::sum(model(x)); }, pair);
  std::cout << report << "\nthe steepest slope is " << pg::max(pg::abs(slope)).item() << '\n';

  const auto loss = [&] { return pg::mean(pg::square(model(pair) - target)); };
  const double before = loss().item();
  pg::Adam adam(model, {.learning_rate = 1e-2});
  for (int step = 0; step < 500; ++step) {
    pg::Tape tape;
    adam.step(tape.backward(loss()));
  }
  const double after = loss().item();
  std::cout << "loss " << before << " -> " << after << '\n';
  return report.passed() && after < 0.5 * before ? 0 : 1;
}
