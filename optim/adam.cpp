#include "adam.hpp"

#include <cmath>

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

std::optional<kernels::Descent> Adam::descent(Index updates, double rate) const {
  return kernels::Descent{.rate = rate,
                          .decay = options_.weight_decay,
                          .beta1 = options_.beta1,
                          .beta2 = options_.beta2,
                          .epsilon = options_.epsilon,
                          .mean_correction = 1 / (1 - std::pow(options_.beta1, updates)),
                          .square_correction = 1 / std::sqrt(1 - std::pow(options_.beta2, updates))};
}

}  // namespace pairgrad
