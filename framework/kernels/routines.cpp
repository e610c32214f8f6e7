#include "routines.hpp"

#include <cstdlib>
#include <vector>

namespace pairgrad::kernels {

// clang-format off
namespace baseline { InstructionSet instructions(); }
namespace avx2 { InstructionSet instructions(); }
namespace avx512 { InstructionSet instructions(); }
// clang-format on

namespace {

struct Candidate {
  std::string_view name;
  InstructionSet (*make)();
  bool is_supported;
};

// From the lowest. The compiler's checks include whether the system saves the wider registers.
std::vector<Candidate> candidates() {
#ifdef PAIRGRAD_X86_SETS
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512vl");
  return {{"baseline", baseline::instructions, true},
          {"avx2", avx2::instructions, has_avx2},
          {"avx512", avx512::instructions, has_avx512}};
#else
  return {{"baseline", baseline::instructions, true}};
#endif
}

InstructionSet choose() {
  const char* variable = std::getenv("PAIRGRAD_INSTRUCTIONS");
  const std::string_view highest = variable && *variable ? variable : "avx512";
  require(highest == "baseline" || highest == "avx2" || highest == "avx512",
          "PAIRGRAD_INSTRUCTIONS must be baseline, avx2 or avx512, but is \"{}\"", highest);
  InstructionSet set{};
  for (const Candidate& candidate : candidates()) {
    if (!candidate.is_supported) break;
    set = candidate.make();
    set.name = candidate.name.data();
    if (candidate.name == highest) break;
  }
  return set;
}

}  // namespace

const InstructionSet& chosen_set() {
  static const InstructionSet set = choose();
  return set;
}

}  // namespace pairgrad::kernels

std::string pairgrad::instruction_set() { return kernels::chosen_set().name; }
