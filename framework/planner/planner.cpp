// The planner's side of the seam: which operations wait, and when they have waited long enough.
#include <unordered_set>

#include "../autodiff/recording.hpp"
#include "region.hpp"

namespace pairgrad::planner {
namespace {

// Below this, tensors stay in the cache anyway.
constexpr Index large_from_bytes = Index{128} << 10;
// Small operations wait only because their inputs do, and cost far less if they need not.
constexpr Index most_small_steps = 32;
// A graph that passes either limit is partly run, so that a loop that never reads its result stays in flat memory.
constexpr Index longest_path = 512;
constexpr Index most_input_bytes = Index{32} << 20;  // Besides a few of the largest

// Whether it works on tensors so large that planning pays.
bool is_large(const Operation& operation, std::span<const Tensor> inputs) {
  if (operation.tiling.is_view) return false;
  const auto holds_much = [](const Tensor& x) {
    return x.defined() && bytes_of(x.shape(), x.dtype()) >= large_from_bytes;
  };
  return bytes_of(operation.shape, operation.dtype) >= large_from_bytes ||
         std::any_of(inputs.begin(), inputs.end(), holds_much);
}

// Not counting the repeats of a broadcast tensor.
Index distinct_elements(const Tensor& x) {
  if (x.is_deferred()) return x.size();
  Index count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) count *= x.array().strides[axis] == 0 ? 1 : x.shape()[axis];
  return count;
}

void measure_path(Deferred& deferred) {
  Index own_bytes = 0;
  deferred.path_length = deferred.input_bytes = deferred.largest_input_bytes = 0;
  for (const Tensor& x : deferred.inputs) {
    if (x.is_deferred()) {
      const Deferred& earlier = deferred_of(x);
      deferred.path_length = std::max(deferred.path_length, earlier.path_length + 1);
      deferred.input_bytes = std::max(deferred.input_bytes, earlier.input_bytes);
      deferred.largest_input_bytes = std::max(deferred.largest_input_bytes, earlier.largest_input_bytes);
    } else if (x.defined()) {
      const Index bytes = distinct_elements(x) * size_of(x.dtype());
      own_bytes += bytes;
      deferred.largest_input_bytes = std::max(deferred.largest_input_bytes, bytes);
    }
  }
  deferred.input_bytes += own_bytes;
}

// Decides whether the result is inflated. A cheap function of an inflated input counts as made from that one's sources.
void measure_sources(Deferred& deferred) {
  Step& step = *deferred.step;
  for (const Tensor& x : deferred.inputs) {
    if (!x.defined()) continue;
    const bool looks_through = !step.is_product() && x.is_deferred() && deferred_of(x).step->inflated;
    deferred.source_size =
        std::max(deferred.source_size, looks_through ? deferred_of(x).source_size : distinct_elements(x));
  }
  step.inflated = step.operation.shape.elements() > 2 * deferred.source_size;
}

bool is_too_long(const Deferred& deferred) {
  const Index patience = deferred.step->inflated ? 2 : 1;  // A better place to stop usually follows.
  return deferred.path_length > patience * longest_path ||
         deferred.input_bytes > patience * (most_input_bytes + 6 * deferred.largest_input_bytes);
}

// What the regions that have run under a recording hold for its backward pass.
Index& held_bytes(Recording& recording) {
  if (!recording.scheduler_state.has_value()) recording.scheduler_state = Index{0};
  return std::any_cast<Index&>(recording.scheduler_state);
}

class Planner final : public Scheduler {
 public:
  explicit Planner(Tiling tiling) : tiling_(tiling) {}

  bool should_defer(const Operation& operation, std::span<const Tensor> inputs) const override {
    const bool inputs_wait = std::any_of(inputs.begin(), inputs.end(), std::mem_fn(&Tensor::is_deferred));
    if (!inputs_wait && tiling_.rows == 0 && !is_large(operation, inputs)) return false;
    return !operation.tiling.axes.empty() && operation.shape.elements() > 0 &&
           std::none_of(inputs.begin(), inputs.end(), [](const Tensor& x) { return x.defined() && x.size() == 0; });
  }

  void defer(Operation&& operation, std::span<const Tensor> inputs, std::vector<Index> input_slots,
             const Tensor& result) const override {
    const bool is_small = tiling_.rows == 0 && !is_large(operation, inputs);
    Labels labels(operation, inputs);
    const Index slot = input_slots.empty() ? untracked : result.origin().place.slot;
    result.value().waiting =
        std::make_shared<Deferred>(Deferred{{context().scheduler},
                                            std::make_shared<Step>(Step{std::move(operation), std::move(labels)}),
                                            {inputs.begin(), inputs.end()},
                                            std::move(input_slots),
                                            slot,
                                            Recording::current()});
    Deferred& deferred = deferred_of(result);
    measure_sources(deferred);
    measure_path(deferred);
    for (const Tensor& x : inputs) {
      if (is_small && x.is_deferred())
        deferred.small_steps = std::max(deferred.small_steps, deferred_of(x).small_steps + 1);
    }
    if (deferred.small_steps > most_small_steps) compute({&result, 1}, Purpose::reading);
    while (result.is_deferred() && is_too_long(deferred_of(result))) shorten(result);
  }

  void compute(std::span<const Tensor> results, Purpose purpose) const override {
    run_all(plan(results, tiling_, purpose == Purpose::reading), results[0]);
  }

 private:
  // Runs the earlier regions behind `result`. The later ones will be planned better with the operations to come.
  void shorten(const Tensor& result) const {
    std::vector<Region> regions = plan({&result, 1}, tiling_, false);
    regions.resize(regions.size() - regions.size() / 4);
    run_all(std::move(regions), result);
    for (const Tensor& x : waiting_for({&result, 1})) measure_path(deferred_of(x));
  }

  void run_all(std::vector<Region> regions, const Tensor& result) const {
    std::shared_ptr<Recording> recording = deferred_of(result).recording.lock();
    if (recording && !recording->keeps_rules()) recording = nullptr;
    if (recording) share_budget(regions, tiling_.lean_above_bytes - held_bytes(*recording));
    Observer::tell(&Observer::resumed);
    for (Region& region : regions) {
      Observer::tell(&PlanObserver::planned, region);
      if (recording) held_bytes(*recording) += region.held_bytes;
      run(std::move(region), recording.get());
    }
  }

  Tiling tiling_;
};

}  // namespace

std::vector<Tensor> waiting_for(std::span<const Tensor> tensors) {
  std::vector<Tensor> graph;
  std::unordered_set<const Value*> seen;
  const auto add = [&](std::span<const Tensor> some) {
    for (const Tensor& x : some) {
      if (x.is_deferred() && seen.insert(&x.value()).second) graph.push_back(x);
    }
  };
  add(tensors);
  for (std::size_t next = 0; next < graph.size();) add(deferred_of(graph[next++]).inputs);
  std::sort(graph.begin(), graph.end(),
            [](const Tensor& a, const Tensor& b) { return deferred_of(a).called < deferred_of(b).called; });
  return graph;
}

}  // namespace pairgrad::planner

namespace pairgrad {

std::shared_ptr<const Scheduler> default_scheduler() { return std::make_shared<planner::Planner>(Tiling{}); }

TilingScope::TilingScope(Tiling tiling) : planner_(context().scheduler, std::make_shared<planner::Planner>(tiling)) {
  require(tiling.rows >= 0, "TilingScope: a tile cannot have {} rows", tiling.rows);
}

}  // namespace pairgrad
