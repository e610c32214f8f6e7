#pragma once

namespace pairgrad {

/// Holds back SIGINT and SIGTERM while it lives. When the last one ends, a signal that came has its usual effect.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  static bool arrived();
};

}  // namespace pairgrad
