#include "sgd.hpp"

namespace pairgrad {

SGD::SGD(const Parameters& parameters, const SgdOptions& options)
    : Optimizer(parameters, {"SGD",
                             {"velocity"},
                             options.schedule,
                             {{"learning_rate", options.learning_rate},
                              {"momentum", options.momentum},
                              {"weight_decay", options.weight_decay},
                              {"max_gradient_norm", options.max_gradient_norm}}}),
      options_(options) {}

std::optional<kernels::Descent> SGD::descent(Index /*updates*/, double rate) const {
  return kernels::Descent{.rate = rate, .decay = options_.weight_decay, .beta1 = options_.momentum};
}

}  // namespace pairgrad
