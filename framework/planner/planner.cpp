// The planner's side of the seam: which operations wait, and when they have waited long enough.
#include <unordered_set>

#include "../autodiff/recording.hpp"
#include "region.hpp"

namespace pairgrad::planner {
namespace {

// Below this, a result is still in the cache when the next operation reads it.
constexpr Index cached_below_bytes = Index{2} << 20;
// Each tile takes its part of each input, which for a long list costs more than the arithmetic.
constexpr std::size_t most_inputs = 16;
// Small operations wait only because their inputs do, and cost far less if they need not.
constexpr Index most_small_steps = 32;
// A deeper graph is partly run, so that a loop that never reads its result stays in flat memory.
constexpr Index longest_path = 512;
// What may be computed again: results too large for any cache, from a short chain.
constexpr Index repeatable_above_bytes = Index{4} << 20;
constexpr Index longest_repeated_chain = 24;

// Whether planning could keep a large tensor out of memory. An input that is ready is there already, as a weight is.
bool is_large(const Operation& operation, std::span<const Tensor> inputs) {
  if (operation.tiling.is_view) return false;
  const auto is_large_and_waits = [](const Tensor& x) {
    return x.is_deferred() && bytes_of(x.shape(), x.dtype()) >= large_from_bytes;
  };
  return bytes_of(operation.shape, operation.dtype) >= large_from_bytes ||
         std::any_of(inputs.begin(), inputs.end(), is_large_and_waits);
}

// Not counting the repeats of a broadcast tensor.
Index distinct_elements(const Tensor& x) {
  if (x.is_deferred()) return x.size();
  Index count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) count *= x.array().strides[axis] == 0 ? 1 : x.shape()[axis];
  return count;
}

// For an operation on ready inputs. Element-wise work on what lies in the cache takes less time than planning it.
bool is_worth_a_region(const Operation& operation, std::span<const Tensor> inputs) {
  const auto is_as_large = [&](const Tensor& x) {
    return x.defined() && 2 * distinct_elements(x) >= operation.shape.elements();
  };
  return is_large(operation, inputs) &&
         (operation.tiling.axes != element_wise || bytes_of(operation.shape, operation.dtype) >= cached_below_bytes ||
          std::none_of(inputs.begin(), inputs.end(), is_as_large));
}

void measure_path(Deferred& deferred) {
  const Operation& operation = deferred.step->operation;
  deferred.path_length = 0;
  // Run whole, each large operation also makes the threads meet, so even four modest ones are worth a plan.
  const Index bytes = operation.tiling.is_view ? 0 : bytes_of(operation.shape, operation.dtype);
  deferred.waiting_bytes = bytes < large_from_bytes ? bytes : std::max(bytes, planned_from_bytes / 4);
  for (const Tensor& x : deferred.inputs) {
    if (!x.is_deferred()) continue;
    deferred.path_length = std::max(deferred.path_length, deferred_of(x).path_length + 1);
    deferred.waiting_bytes = std::min(planned_from_bytes, deferred.waiting_bytes + deferred_of(x).waiting_bytes);
  }
}

// A cheap function of an inflated input counts as made from that input's sources, and so continues its chain.
void measure_inflation(Deferred& deferred, bool of_any_size) {
  Step& step = *deferred.step;
  Deferred::Chain& chain = deferred.chain;
  bool reads_inflated = false;
  chain.reductions_before = std::numeric_limits<Index>::max();
  for (const Tensor& x : deferred.inputs) {
    const Deferred* input = x.is_deferred() ? &deferred_of(x) : nullptr;
    if (input) deferred.reductions = std::max(deferred.reductions, input->reductions);
    reads_inflated = reads_inflated || (input && input->step->inflated);
    if (input && input->step->inflated && !step.is_product()) {
      chain = {std::max(chain.source_size, input->chain.source_size), std::max(chain.length, input->chain.length + 1),
               std::min(chain.reductions_before, input->chain.reductions_before)};
    } else if (x.defined()) {
      chain.source_size = std::max(chain.source_size, distinct_elements(x));
    }
  }
  chain.reductions_before = std::min(chain.reductions_before, deferred.reductions);
  // A chain that keeps being fed its own reductions is an iteration, as in Sinkhorn's, and each round would repeat all
  // those before it. Two rounds are allowed, which a softmax takes when it is written out.
  const Index rounds = deferred.reductions - chain.reductions_before;
  step.inflated = step.operation.shape.elements() > 2 * chain.source_size && rounds <= 2;
  step.repeatable = step.inflated && chain.length <= longest_repeated_chain &&
                    (of_any_size || bytes_of(step.operation.shape, step.operation.dtype) > repeatable_above_bytes);
  if (reads_inflated && !step.inflated) ++deferred.reductions;
}

bool is_too_long(const Deferred& deferred) {
  const Index patience = deferred.step->inflated ? 2 : 1;  // A better place to stop usually follows.
  return deferred.path_length > patience * longest_path;
}

class Planner final : public Scheduler {
 public:
  explicit Planner(Tiling tiling) : tiling_(tiling) {}

  bool should_defer(const Operation& operation, std::span<const Tensor> inputs) const override {
    const bool inputs_wait = std::any_of(inputs.begin(), inputs.end(), std::mem_fn(&Tensor::is_deferred));
    if (!inputs_wait && tiling_.rows == 0 && !is_worth_a_region(operation, inputs)) return false;
    return inputs.size() <= most_inputs && !operation.tiling.axes.empty() && operation.shape.elements() > 0 &&
           std::none_of(inputs.begin(), inputs.end(), [](const Tensor& x) { return x.defined() && x.size() == 0; });
  }

  void defer(Operation&& operation, std::span<const Tensor> inputs, std::vector<Index> input_slots,
             const Tensor& result) const override {
    note(std::move(operation), inputs, std::move(input_slots), result);
    enforce_bounds(result);
  }

  void compute(std::span<const Tensor> results, Purpose purpose) const override {
    run_all(plan(results, tiling_, purpose == Purpose::reading), results[0]);
  }

 private:
  void note(Operation&& operation, std::span<const Tensor> inputs, std::vector<Index> input_slots,
            const Tensor& result) const {
    const bool is_small = tiling_.rows == 0 && !is_large(operation, inputs);
    Labels labels(operation, inputs);
    const Index slot = input_slots.empty() ? untracked : result.origin().place.slot;
    const auto deferred =
        std::make_shared<Deferred>(Deferred{{context().scheduler, Recording::current()},
                                            std::make_shared<Step>(Step{std::move(operation), std::move(labels)}),
                                            {inputs.begin(), inputs.end()},
                                            std::move(input_slots),
                                            slot});
    Ledger& ledger = Ledger::of_thread();
    for (const Tensor& x : inputs) {
      deferred->input_claims.push_back(x.defined() ? ledger.claim(x, distinct_elements(x) * size_of(x.dtype()))
                                                   : nullptr);
      if (is_small && x.is_deferred())
        deferred->small_steps = std::max(deferred->small_steps, deferred_of(x).small_steps + 1);
    }
    deferred->own_claim = ledger.claim(result, 0);
    measure_inflation(*deferred, tiling_.rows > 0);
    measure_path(*deferred);
    result.value().waiting = deferred;
  }

  void enforce_bounds(const Tensor& result) const {
    // Work that is not worth a plan and has come down to a small result is best done while its inputs are in the cache.
    const Deferred& last = deferred_of(result);
    const bool ends_short_work = tiling_.rows == 0 && last.waiting_bytes < planned_from_bytes &&
                                 !last.step->is_view() && bytes_of(result.shape(), result.dtype()) < large_from_bytes;
    if (last.small_steps > most_small_steps || ends_short_work) compute({&result, 1}, Purpose::reading);
    while (result.is_deferred() && is_too_long(deferred_of(result))) shorten(result);
    // Computing an inflated result would take more memory than it frees.
    const auto frees_memory = [](const Tensor& x) { return !deferred_of(x).step->inflated; };
    for (Ledger& ledger = Ledger::of_thread(); ledger.is_over_limit();) {
      const Tensor oldest = ledger.oldest_end(frees_memory);
      if (!oldest.defined()) break;
      oldest.is(result) ? shorten(result) : pairgrad::compute({&oldest, 1}, Purpose::reading);
    }
  }

  // Runs the earlier regions behind `result`. The later ones will be planned better with the operations to come.
  void shorten(const Tensor& result) const {
    std::vector<Region> regions = plan({&result, 1}, tiling_, true);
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
      if (recording) recording->scheduler_state = held_bytes(*recording) + region.held_bytes;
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

Index held_bytes(const Recording& recording) {
  return recording.scheduler_state.has_value() ? std::any_cast<Index>(recording.scheduler_state) : 0;
}

TilingScope::TilingScope(Tiling tiling) : planner_(context().scheduler, std::make_shared<planner::Planner>(tiling)) {
  require(tiling.rows >= 0, "TilingScope: a tile cannot have {} rows", tiling.rows);
}

}  // namespace pairgrad
