// The bounds that the planner keeps for every program. They are counted in elements and bytes, never timed.
#include "tests/support.hpp"

namespace {

using Program = std::function<void(Index length)>;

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

Cost cost_of(const Program& program, Index length, bool at_once) {
  std::optional<pg::AtOnce> scope;
  if (at_once) scope.emplace();
  const Threads one(1);
  Work work;
  const double bytes = peak_bytes([&] { program(length); });
  return {static_cast<double>(work.elements), static_cast<double>(work.runs), bytes};
}

Tensor outer_difference(const Tensor& a) { return pg::unsqueeze(a, 0) - pg::unsqueeze(a, 1); }

Tensor normalised(Tensor z, Index rounds) {
  for (Index i = 0; i < rounds; ++i) z = z / pg::sum(z, static_cast<int>(i % 2), true);
  return z;
}

// Each seed gives other sizes.
std::map<std::string, Program> programs(std::uint64_t seed) {
  pg::Rng rng(seed);
  const Tensor line = pg::rand({300 + rng.below(900)}, rng);
  const Tensor batch = pg::randn({64 + rng.below(64), 100, 32}, rng);
  const pg::Linear layer(32, 32, rng);
  const pg::Linear wide(256, 256, rng);
  const auto loaded = [=](Index i) { return pg::compute(batch + i); };
  return {{"an iteration on an outer product",
           [=](Index n) { pg::sum(normalised(pg::exp(outer_difference(line)), n)).item(); }},
          {"the same, trained",
           [=](Index n) {
             gradient_of([&](auto& x) { return pg::square(normalised(pg::exp(outer_difference(x)), n / 4)); }, line);
           }},
          {"many readers of one outer product",
           [=](Index n) {
             const Tensor z = pg::exp(outer_difference(line));
             Tensor total = line;
             for (Index i = 0; i < n; ++i)
               total = pg::sum(z * pg::unsqueeze(pg::tanh(total), i % 2), static_cast<int>(i % 2));
             pg::compute(total);
           }},
          {"a recurrence on large weights",
           [=](Index n) {
             const auto last = [&](Tensor h) {
               for (Index i = 0; i < n; ++i) h = pg::tanh(wide(h));
               return h;
             };
             gradient_of(last, pg::ones({4, 256}));
           }},
          {"a list of losses",
           [=](Index n) {
             std::vector<Tensor> losses;
             for (Index i = 0; i < n; ++i) losses.push_back(pg::mean(pg::square(layer(loaded(i)))));
             pg::mean(pg::stack(losses)).item();
           }},
          {"a metric kept from each tape",
           [=](Index n) {
             std::vector<Tensor> metrics;
             for (Index i = 0; i < n; ++i) {
               pg::Tape tape;
               const Tensor y = layer(loaded(i));
               metrics.push_back(pg::mean(y > 0));
               tape.backward(pg::mean(pg::square(y)));
             }
           }},
          {"running averages side by side",
           [=](Index n) {
             std::vector<Tensor> averages(4, batch);
             for (Index i = 0; i < n; ++i) averages[i % 4] = 0.9 * averages[i % 4] + loaded(i);
             pg::compute(averages);
           }},
          {"a stack of many",
           [=](Index n) {
             std::vector<Tensor> states{pg::ones({64, 32})};
             for (Index i = 0; i < 4 * n; ++i) states.push_back(pg::tanh(states.back()));
             pg::mean(pg::square(pg::stack(states))).item();
           }},
          {"a state that is read on each turn", [=](Index n) {
             Tensor x = batch;
             for (Index i = 0; i < n; ++i) {
               x = pg::tanh(x);
               pg::sum(x).item();
             }
           }}};
}

}  // namespace

TEST_CASE("a plan repeats little work and holds little more memory than running at once, at any length" *
          doctest::test_suite("slow")) {
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    for (const auto& entry : programs(seed)) {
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
