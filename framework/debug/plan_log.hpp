#pragma once

#include <iosfwd>
#include <string>

#include "../autodiff/context.hpp"

namespace pairgrad {

/// While it lives, describes the regions that this thread runs: what ran together, what was stored, what stopped a
/// region from growing, and how much of it the backward pass will replay. It prints as text.
class PlanLog final : Observer {
 public:
  friend std::string to_string(const PlanLog& log) { return log.text_; }

 private:
  void planned(const Region& region) override;

  mutable std::string text_;
};

std::ostream& operator<<(std::ostream& out, const PlanLog& log);

}  // namespace pairgrad

template <>
struct fmt::formatter<pairgrad::PlanLog> : pairgrad::ToStringFormatter<pairgrad::PlanLog> {};
