#pragma once

#include "optimizer.hpp"

namespace pairgrad {

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;       ///< Shrinks the parameter directly
  double max_gradient_norm = 0;  ///< 0 for no clipping
  Schedule schedule{};
};

/// Adam with decoupled weight decay, as torch.optim.AdamW.
class Adam final : public Optimizer {
 public:
  explicit Adam(const Parameters& parameters, const AdamOptions& options = {});

 private:
  std::optional<kernels::Descent> descent(Index updates, double rate) const override;

  AdamOptions options_;
};

}  // namespace pairgrad
