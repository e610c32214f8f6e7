#pragma once

#include <set>

#include "../framework/io/files.hpp"
#include "checkpoint.hpp"

namespace pairgrad {

/// What to do if the folder already holds a run.
enum class ExistingRun { refuse, resume, overwrite };

/// The files of one training run, locked against other processes while this lives.
class RunFolder {
 public:
  static constexpr const char* checkpoint_name = "checkpoint.safetensors";
  static constexpr const char* weights_name = "weights.safetensors";
  static constexpr const char* best_name = "best.safetensors";
  static constexpr const char* metrics_name = "metrics.csv";

  /// Makes the folder if need be. Throws if it is in use, cannot be written, or does not suit `existing`.
  RunFolder(std::filesystem::path path, ExistingRun existing);

  /// Fills in a checkpoint's lost steps from the metrics file, as far as that has them, and says so on standard error.
  void recover_history(Checkpoint& saved) const;
  /// Writes the metrics file anew from a checkpoint's history, which drops the rows of steps that will be repeated.
  void restart_metrics(const std::vector<StepMetrics>& history);
  /// Adds the last step's row.
  void append_metrics(const std::vector<StepMetrics>& history);

 private:
  std::string csv_row(Index step, const StepMetrics& metrics) const;

  std::filesystem::path path_;
  std::set<std::string> score_names_;
  File lock_{nullptr, std::fclose};
  File metrics_{nullptr, std::fclose};
};

}  // namespace pairgrad
