#include "sgd.hpp"

#include "../framework/ops/arithmetic.hpp"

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

void SGD::update(Slot& slot, const Tensor& gradient, double rate) const {
  Tensor& velocity = slot.moments[0];
  velocity = options_.momentum * velocity + (gradient + options_.weight_decay * slot.value);
  slot.value -= rate * velocity;
  compute(std::array{velocity, slot.value});
}

}  // namespace pairgrad
