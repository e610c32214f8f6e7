#include "adam.hpp"

#include "../framework/kernels/updates.hpp"

namespace pairgrad {

Adam::Adam(const Parameters& parameters, const AdamOptions& options)
    : Optimizer(parameters, {"Adam",
                             {"mean", "square"},
                             options.schedule,
                             {{"learning_rate", options.learning_rate},
                              {"beta1", options.beta1},
                              {"beta2", options.beta2},
                              {"epsilon", options.epsilon},
                              {"weight_decay", options.weight_decay},
                              {"max_gradient_norm", options.max_gradient_norm}}}),
      options_(options) {
  require(options.beta1 < 1 && options.beta2 < 1, "Adam: beta1 and beta2 must be below 1, but are {} and {}",
          options.beta1, options.beta2);
}

void Adam::update(Slot& slot, const Tensor& gradient, double rate) const {
  const kernels::MomentStep step{.beta1 = options_.beta1,
                                 .beta2 = options_.beta2,
                                 .decay = 1 - rate * options_.weight_decay,
                                 .rate = rate / (1 - std::pow(options_.beta1, slot.updates)),
                                 .correction = std::sqrt(1 - std::pow(options_.beta2, slot.updates)),
                                 .epsilon = options_.epsilon};
  std::array<kernels::Array, 3> state{slot.value, slot.moments[0], slot.moments[1]};
  kernels::step_by_moments(step, gradient, state[0], state[1], state[2]);
  slot = {state[0], {state[1], state[2]}, slot.updates};
}

}  // namespace pairgrad
