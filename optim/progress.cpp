#include "progress.hpp"

#include <unistd.h>

#include <iostream>

namespace pairgrad {

Progress::Progress(Index first_step, Index steps)
    : first_step_(first_step), steps_(steps), on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (on_terminal_ && shown_ != started_) std::cerr << '\n';
}

void Progress::show(std::span<const StepMetrics> history) {
  const Index step = std::ssize(history);
  const Clock::time_point time = Clock::now();
  const bool due = time - shown_ >= std::chrono::milliseconds(on_terminal_ ? 100 : 5000);
  if (!due && step != steps_ && step != first_step_ + 1) return;
  shown_ = time;

  const auto recent = history.last(std::min<std::size_t>(history.size(), 20));
  double loss = 0;
  for (const StepMetrics& metrics : recent) loss += metrics.loss / static_cast<double>(recent.size());
  std::string line = fmt::format("step {}/{}  loss {:.4g}", step, steps_, loss);
  const auto validated =
      std::find_if(history.rbegin(), history.rend(), [](auto& row) { return row.validation || !row.scores.empty(); });
  if (validated != history.rend()) {
    line += validated->validation ? fmt::format("  validation {:.4g}", *validated->validation) : "  validation";
    for (const auto& [name, value] : validated->scores) line += fmt::format(" {} {:.4g}", name, value);
  }
  const double per_step =
      std::chrono::duration<double>(time - started_).count() / static_cast<double>(step - first_step_);
  const auto left = static_cast<Index>(std::min(per_step * static_cast<double>(steps_ - step), 1e15));
  line += fmt::format("  {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60);
  std::cerr << (on_terminal_ ? "\r" + line + "\033[K" : line + '\n');
}

}  // namespace pairgrad
