// Guards the speed without a clock. A module is fast because of how its operations are grouped into regions, and of how
// few results are stored whole, so both are compared with files. After a change that is meant, and that a benchmark
// has confirmed, run this test with PAIRGRAD_REPIN=1 to rewrite them.
#include <fstream>
#include <sstream>

#include "tests/support.hpp"

namespace {

// The plan of a training pass on two threads: each region's tiles, and the results that it stores.
template <class Module>
std::string plan_of(const Module& module, Index positions, Index channels) {
  const Threads two(2);
  const Tensor pair = pg::ones({positions, positions, channels});
  const Tensor mask = pg::ones({positions, positions});
  const pg::PlanLog log;
  gradient_of([&](const Tensor& x) { return module(x, mask); }, pair);
  std::string plan = fmt::format("# {} positions, {} channels\n", positions, channels);
  std::istringstream lines(to_string(log));
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(' ') || line.ends_with(", stored")) plan += line + '\n';
  }
  return plan;
}

template <class Module>
void check_pinned(const std::string& name) {
  pg::Rng rng(0);
  const std::string plans = plan_of(Module({32}, rng), 64, 32) + plan_of(Module({128}, rng), 64, 128);
  const fs::path file = test_data() / "plans" / (name + ".txt");
  if (std::getenv("PAIRGRAD_REPIN")) std::ofstream(file) << plans;
  CHECK(plans == read_text(file));
}

}  // namespace

TEST_CASE("the pair modules keep their regions and stored results") {
  check_pinned<pg::TriangleMultiplication>("triangle_multiplication");
  check_pinned<pg::TriangleAttention>("triangle_attention");
  check_pinned<pg::PairBlock>("pair_block");
}
