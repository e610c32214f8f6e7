#pragma once

#include <iosfwd>
#include <map>
#include <mutex>
#include <string>

#include "../planner/region.hpp"

namespace pairgrad {

/// While it lives, times the operations that this thread runs, and their tiles on other threads. It prints as a table.
/// An operation is charged the time since the one before it on its thread, and the threads' times add up.
class Profile final : Observer {
 public:
  struct Seconds {
    double forward = 0;  ///< Recomputation included
    double backward = 0;
  };

  Profile() { resumed(); }
  /// By the name of the operation.
  std::map<std::string, Seconds, std::less<>> times() const;

 private:
  void resumed() override;
  void finished(std::string_view operation, bool backward, const Tensor& result) override;

  mutable std::mutex mutex_;
  std::map<std::string, Seconds, std::less<>> times_;
};

std::string to_string(const Profile& profile);
std::ostream& operator<<(std::ostream& out, const Profile& profile);

/// While it lives, the first operation whose result or gradient holds a NaN or an infinity throws, giving its name.
class FiniteCheck final : Observer {
  void finished(std::string_view operation, bool backward, const Tensor& result) override;

  AtOnce at_once_;
};

/// While it lives, describes the regions that this thread runs: what ran together, what was stored, what stopped a
/// region from growing, and how much of it the backward pass will replay. It prints as text.
class PlanLog final : planner::PlanObserver {
 public:
  friend std::string to_string(const PlanLog& log) { return log.text_; }

 private:
  void planned(const planner::Region& region) override;

  mutable std::string text_;
};

std::ostream& operator<<(std::ostream& out, const PlanLog& log);

}  // namespace pairgrad

template <>
struct fmt::formatter<pairgrad::Profile> : pairgrad::ToStringFormatter<pairgrad::Profile> {};
template <>
struct fmt::formatter<pairgrad::PlanLog> : pairgrad::ToStringFormatter<pairgrad::PlanLog> {};
