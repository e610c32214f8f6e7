#pragma once

#include "../framework/nn/module.hpp"
#include "checkpoint.hpp"

namespace pairgrad {

/// Which validation number makes weights the best.
struct Best {
  std::string name;  ///< Empty for a lone number
  bool is_highest;
};

inline Best lowest(std::string name = "") { return {std::move(name), false}; }
inline Best highest(std::string name = "") { return {std::move(name), true}; }

/// A file of the best weights so far. It holds its own score, so a run that is resumed need only beat that.
class BestWeights {
 public:
  /// Says so on standard error if the run's history has a better score than the file, as when the file was lost.
  BestWeights(std::filesystem::path path, Best best, std::span<const StepMetrics> history);
  /// Saves the model if it beats the file. A NaN never does.
  void consider(const Members& model, Index step, const Validation& validation, Metadata metadata);

 private:
  std::string criterion() const { return (best_.is_highest ? "highest " : "lowest ") + best_.name; }
  bool beats(double score, std::optional<double> other) const;

  std::filesystem::path path_;
  Best best_;
  std::optional<double> score_;
};

}  // namespace pairgrad
