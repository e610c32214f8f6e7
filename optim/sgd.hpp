#pragma once

#include "optimizer.hpp"

namespace pairgrad {

struct SgdOptions {
  double learning_rate = 1e-2;
  double momentum = 0;
  double weight_decay = 0;       ///< Added to the gradient, times the parameter
  double max_gradient_norm = 0;  ///< 0 for no clipping
  Schedule schedule{};
};

/// Stochastic gradient descent with momentum, as torch.optim.SGD.
class SGD final : public Optimizer {
 public:
  explicit SGD(const Parameters& parameters, const SgdOptions& options = {});

 private:
  std::optional<kernels::Descent> descent(Index updates, double rate) const override;

  SgdOptions options_;
};

}  // namespace pairgrad
