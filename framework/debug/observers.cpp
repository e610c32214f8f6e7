#include "observers.hpp"

#include <chrono>
#include <cmath>
#include <ostream>

#include "table.hpp"

namespace pairgrad {
namespace {

using planner::Region;
using Clock = std::chrono::steady_clock;
thread_local Clock::time_point last_event;

}  // namespace

void Profile::resumed() { last_event = Clock::now(); }

void Profile::finished(std::string_view operation, bool backward, const Tensor& /*result*/) {
  const std::chrono::duration<double> elapsed = Clock::now() - last_event;
  const std::lock_guard lock(mutex_);
  Seconds& seconds = times_[std::string(operation)];
  (backward ? seconds.backward : seconds.forward) += elapsed.count();
  resumed();
}

std::map<std::string, Profile::Seconds, std::less<>> Profile::times() const {
  const std::lock_guard lock(mutex_);
  return times_;
}

std::string to_string(const Profile& profile) {
  std::multimap<double, std::pair<std::string, Profile::Seconds>, std::greater<>> slowest_first;
  double total = 0;
  for (const auto& entry : profile.times()) {
    total += slowest_first.emplace(entry.second.forward + entry.second.backward, entry)->first;
  }
  Table table{{"operation", "forward ms", "backward ms", "share"}};
  for (const auto& [both, entry] : slowest_first) {
    table.push_back({entry.first, fmt::format("{:.2f}", 1e3 * entry.second.forward),
                     fmt::format("{:.2f}", 1e3 * entry.second.backward), fmt::format("{:.1f}%", 100 * both / total)});
  }
  return format_table(table, "<>>>");
}

std::ostream& operator<<(std::ostream& out, const Profile& profile) { return out << to_string(profile); }

void FiniteCheck::finished(std::string_view operation, bool backward, const Tensor& result) {
  if (!result.defined()) return;
  for (Index i = 0; const double value : result.to_vector()) {
    if (!std::isfinite(value)) {
      fail("{}: its {} {} is the first to hold {}, at {}", operation, backward ? "gradient" : "result", result.shape(),
           std::isnan(value) ? "a NaN" : "an infinity", unravel(i, result.shape()));
    }
    ++i;
  }
}

void PlanLog::planned(const Region& region) {
  const Region::Item& last = region.items.back();
  if (!region.is_cut()) {
    text_ += fmt::format("whole: {} {}\n", last.step->operation.name, last.shape);
    return;
  }
  const std::vector<bool> needed = region.needed(false);
  bool replays = false;
  std::string lines;
  for (Index i = 0; i < std::ssize(region.items); ++i) {
    const Region::Item& item = region.items[i];
    if (item.step) {
      lines +=
          fmt::format("  {} {}{}\n", item.step->operation.name, item.shape, item.whole.defined() ? ", stored" : "");
      replays = replays || (needed[i] && !region.has_at_hand(i, false) && !item.step->is_view());
    } else if (!item.left_out.empty()) {
      lines += fmt::format("  stops at {}\n", item.left_out);
    }
  }
  text_ += fmt::format("{} tiles of {} from {}", region.tiles.count(), region.tiles.extent, region.tiles.cells);
  if (replays && region.kept_share < 1) text_ += fmt::format(", {:.0f}% replayed", 100 * (1 - region.kept_share));
  text_ += ":\n" + lines;
}

std::ostream& operator<<(std::ostream& out, const PlanLog& log) { return out << to_string(log); }

}  // namespace pairgrad
