#pragma once

#include "pairgrad/framework/io/arrays.hpp"
#include "pairgrad/framework/rng.hpp"

namespace pairgrad {

/// One row of a run's metrics.
struct StepMetrics {
  double loss;
  double learning_rate;
  double gradient_norm;
  std::optional<double> validation{};
};

/// Everything that a run needs to go on to the same bits.
struct Checkpoint {
  static constexpr int format_version = 1;

  NamedTensors weights{};    ///< From `weights_of`
  NamedTensors optimizer{};  ///< From `Optimizer::state`
  Rng::State rng{};
  Metadata options{};
  std::vector<StepMetrics> history{};  ///< One for each step taken
};

/// Replaces a safetensors file atomically, and flushes it to disk.
void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);
Checkpoint load_checkpoint(const std::filesystem::path& path);

}  // namespace pairgrad
