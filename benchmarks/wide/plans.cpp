// Prints, as a Markdown table, the planned time of each of programs.hpp over its time under AtOnce.
#include <fmt/ranges.h>

#include <chrono>

#include "programs.hpp"

namespace pg = pairgrad;

namespace {

double seconds_for(const awkward::Program& program, pg::Index length, bool at_once) {
  std::optional<pg::AtOnce> scope;
  if (at_once) scope.emplace();
  const auto start = std::chrono::steady_clock::now();
  program(length);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The least time of each, over turns in alternation.
double ratio_for(const awkward::Program& program, pg::Index length) {
  std::array<double, 2> least{HUGE_VAL, HUGE_VAL};
  for (int turn = 0; turn < 8; ++turn)
    least[turn % 2] = std::min(least[turn % 2], seconds_for(program, length, turn % 2 == 1));
  return least[0] / least[1];
}

}  // namespace

int main() {
  constexpr std::array<pg::Index, 2> lengths{24, 240};
  std::map<std::string, std::array<std::vector<double>, 2>> ratios;
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    for (const auto& [name, program] : awkward::programs(seed)) {
      for (std::size_t i = 0; i < lengths.size(); ++i) ratios[name][i].push_back(ratio_for(program, lengths[i]));
    }
  }
  fmt::print("| Program | Length {}, three sizes | Length {} |\n|---|---|---|\n", lengths[0], lengths[1]);
  for (const auto& [name, each] : ratios)
    fmt::print("| {} | {:.2f} | {:.2f} |\n", name, fmt::join(each[0], ", "), fmt::join(each[1], ", "));
}
