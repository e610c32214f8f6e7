#include "plan_log.hpp"

#include <ostream>

#include "../planner/region.hpp"

namespace pairgrad {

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
      replays = replays || (needed[i] && !region.has_at_hand(i, false) && !item.step->operation.is_view);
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
