#pragma once

#include "../framework/io/arrays.hpp"
#include "../framework/nn/rng.hpp"

namespace pairgrad {

/// A model's figures of merit by name: `Validation{{"loss", a}, {"f1", b}}`. A lone number has the empty name.
struct Validation : std::map<std::string, double> {
  using map::map;
  Validation(std::map<std::string, double> named) : map(std::move(named)) {}
  Validation(double value) { emplace("", value); }
};

/// One row of a run's metrics.
struct StepMetrics {
  double loss;
  double learning_rate;
  double gradient_norm;
  std::optional<double> validation{};      ///< A lone number
  std::map<std::string, double> scores{};  ///< Or the named ones
};

/// Everything that a run needs to go on to the same bits.
struct Checkpoint {
  static constexpr int format_version = 2;

  NamedTensors weights{};    ///< From `weights_of`
  NamedTensors optimizer{};  ///< From `Optimizer::state`
  Rng::State rng{};
  Metadata options{};
  std::vector<StepMetrics> history{};  ///< One for each step taken
  Metadata settings{};                 ///< From `settings_as_metadata`, for the parts "weights" and "average"
  NamedTensors average{};              ///< The moving average of the weights, if the run keeps one
  /// If the history file is of no use: how many of the first steps' metrics are NaN for that reason, and its fault.
  Index lost_steps = 0;
  std::string history_fault{};
};

/// The file beside a checkpoint that holds the early part of a long history, so that it need not be written again.
std::filesystem::path history_file_of(const std::filesystem::path& checkpoint);

/// Replaces a safetensors file atomically, and flushes it to disk.
void save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);
/// The same, with the given history, of which the first `filed` steps are in the history file already. A long history
/// adds to that file. Returns how many steps it then holds.
Index save_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint,
                      std::span<const StepMetrics> history, Index filed);
Checkpoint load_checkpoint(const std::filesystem::path& path);

}  // namespace pairgrad
