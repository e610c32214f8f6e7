#include "pairgrad/optim/adam.hpp"

#include "pairgrad/framework/kernels/map.hpp"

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
  const double beta1 = options_.beta1;
  const double beta2 = options_.beta2;
  const double step = rate / (1 - std::pow(beta1, slot.updates));
  const double correction = std::sqrt(1 - std::pow(beta2, slot.updates));
  const double decay = 1 - rate * options_.weight_decay;
  Tensor& mean = slot.moments[0];
  Tensor& square = slot.moments[1];
  mean = kernels::map([=]<class V>(V m, V g) { return V(beta1) * m + V(1 - beta1) * g; }, mean, gradient);
  square = kernels::map([=]<class V>(V s, V g) { return V(beta2) * s + V(1 - beta2) * g * g; }, square, gradient);
  slot.value = kernels::map(
      [=, epsilon = options_.epsilon]<class V>(V value, V m, V s) {
        return V(decay) * value - V(step) * m / (xsimd::sqrt(s) / V(correction) + V(epsilon));
      },
      slot.value, mean, square);
}

}  // namespace pairgrad
