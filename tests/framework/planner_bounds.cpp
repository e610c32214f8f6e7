// The bounds that the planner keeps for every program. They are counted in elements and bytes, never timed.
#include "benchmarks/wide/programs.hpp"
#include "tests/support.hpp"

namespace {

// Counts the elements that forward functions compute, and the runs of them. Views cost nothing.
class Work final : pg::Observer {
 public:
  Index elements = 0;
  Index runs = 0;

 private:
  void finished(std::string_view operation, bool backward, const Tensor& result) override {
    ++runs;
    const bool is_view =
        operation == "reshape" || operation == "transpose" || operation == "slice" || operation == "stop_gradient";
    if (!backward && !is_view && result.defined()) elements += result.size();
  }
};

struct Cost {
  double elements, runs, bytes;
};

Cost cost_of(const awkward::Program& program, Index length, bool at_once) {
  std::optional<pg::AtOnce> scope;
  if (at_once) scope.emplace();
  const Threads one(1);
  Work work;
  const double bytes = peak_bytes([&] { program(length); });
  return {static_cast<double>(work.elements), static_cast<double>(work.runs), bytes};
}

}  // namespace

TEST_CASE("a plan repeats little work and holds little more memory than running at once, at any length" *
          doctest::test_suite("slow")) {
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    for (const auto& entry : awkward::programs(seed)) {
      for (const Index length : {24, 240}) {
        INFO(entry.first, ", seed ", seed, ", length ", length);
        const Cost whole = cost_of(entry.second, length, true);
        const Cost planned = cost_of(entry.second, length, false);
        CHECK(planned.elements <= (length < 100 ? 2 : 1.15) * whole.elements);
        CHECK(planned.runs <= 3 * whole.runs + whole.elements / 2000);
        CHECK(planned.bytes <= whole.bytes + (64 << 20));
      }
    }
  }
}

TEST_CASE("a reduction is cut along what it reduces, also after its tape has closed") {
  pg::Rng rng(0);
  const Tensor d = pg::floor(4 * pg::rand({200, 200}, rng));
  const auto cube = [](const Tensor& x) { return pg::unsqueeze(x, 1) - pg::unsqueeze(x, 2) - pg::unsqueeze(x, 0); };
  const auto largest = [&](const Tensor& x) { return pg::max(cube(x)); };
  const Tensor expected = (pg::AtOnce(), gradient_of(largest, d));
  const pg::TilingScope lean({.lean_above_bytes = 0});
  constexpr double bytes = 200.0 * 200 * 200;  // A quarter of the cube's
  CHECK(peak_bytes([&] { CHECK(largest(d).item() == 3); }) < bytes);
  CHECK(peak_bytes([&] { CHECK(pg::all(cube(d) < 4).item() == 1); }) < bytes / 2);
  CHECK(peak_bytes([&] { CHECK(deviation(gradient_of(largest, d), expected) < 1e-6); }) < bytes);
  pg::Tape tape;
  const Tensor values = cube(tape.watch(d));
  tape.backward(pg::mean(values));
  CHECK(peak_bytes([&] { CHECK(pg::mean(values > 3).item() == 0); }) < bytes);
}

TEST_CASE("a product with a large result is not cut along what it sums") {
  pg::Rng rng(0);
  const Tensor left = pg::randn({128, 160, 160}, rng);
  const Tensor pair = pg::randn({80, 160, 128}, rng);
  const pg::Linear gate(128, 128, rng), projection(128, 128, rng);
  const Threads one(1);
  const double bytes = peak_bytes([&] {
    pg::compute(pg::matmul(left, pg::permute(pg::sigmoid(gate(pair)) * projection(pair), {2, 1, 0})));
  });
  CHECK(bytes < 3.5 * 4 * pair.size());  // Partial sums in float64 would take four times the result alone.
}

// The planner may compute whatever is held, so holding the value would cost the last layer's forward pass.
TEST_CASE("under a tape, grad lets go of its function's value before it works backward") {
  class Watcher final : pg::Observer {
   public:
    std::weak_ptr<pg::Value> value;
    bool is_held = false;

   private:
    void called(const pg::Operation& /*operation*/, std::span<const Tensor> /*inputs*/,
                const Tensor& /*result*/) override {
      is_held = !value.expired();
    }
  } watcher;
  const auto f = [&](const Tensor& x) {
    Tensor y = pg::sum(pg::sin(x));
    watcher.value = y.shared_value();
    return y;
  };
  pg::Tape tape;
  const Tensor x = tape.watch(pg::ones({4}));
  std::ignore = pg::value_and_grad(f, x);
  CHECK(watcher.is_held);
  std::ignore = pg::grad(f, x);
  CHECK(!watcher.is_held);
}
