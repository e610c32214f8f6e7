#pragma once

#include <chrono>
#include <span>

#include "checkpoint.hpp"

namespace pairgrad {

/// Shows the step, the recent loss and the time left on standard error: in one line that is rewritten on a terminal,
/// and in plain lines elsewhere.
class Progress {
 public:
  Progress(Index first_step, Index steps);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Call it after each step.
  void show(std::span<const StepMetrics> history);

 private:
  using Clock = std::chrono::steady_clock;

  Index first_step_;
  Index steps_;
  bool on_terminal_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
};

}  // namespace pairgrad
