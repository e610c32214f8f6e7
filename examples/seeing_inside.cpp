// Printing tensors and modules, drawing a tape, profiling, seeing the plan, and finding where a NaN begins.
#include <iostream>
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

int main() {
  pg::Rng rng(0);
  const pg::Transition module({.channels = 4, .zero_init = false}, rng);
  const pg::Tensor input = pg::randn({2, 3, 4}, rng);
  fmt::print("{}\n{}\n", input, module);

  const pg::Profile profile;
  pg::Tape tape;
  const pg::Tensor x = tape.watch(input);
  const pg::Tensor loss = pg::mean(pg::square(module(x)));
  std::cout << pg::graphviz(tape, module);  // For `dot -Tsvg`
  const pg::Gradients gradients = tape.backward(loss);
  std::cout << gradients[x] << '\n' << gradients[module.transition2.bias] << '\n' << profile << '\n';

  const pg::PlanLog plan;
  pg::compute(pg::mean(module(pg::randn({256, 256, 4}, rng))));
  std::cout << plan;

  try {
    const pg::FiniteCheck check;
    pg::sum(pg::sqrt(module(input)));
  } catch (const pg::Error& error) {
    std::cout << error.what() << '\n';  // sqrt: its result [2, 3, 4] is the first to hold a NaN, at ...
    return 0;
  }
  return 1;
}
