#include "deferred.hpp"

#include <unordered_set>

#include "../autodiff/recording.hpp"
#include "region.hpp"

namespace pairgrad {
namespace {

// Below this, tensors stay in the cache anyway.
constexpr Index large_from_bytes = Index{128} << 10;
// Small operations wait only because their inputs do, and cost far less if they need not.
constexpr Index most_trifles = 32;
// A graph that passes either limit is partly run, so that a loop that never reads its result stays in flat memory.
constexpr Index most_depth = 512;
constexpr Index most_input_bytes = Index{32} << 20;  // Besides a few of the largest

// Not counting the repeats of a broadcast tensor.
Index distinct_elements(const Tensor& x) {
  if (x.is_deferred()) return x.size();
  Index count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) count *= x.array().strides[axis] == 0 ? 1 : x.shape()[axis];
  return count;
}

void measure_path(Deferred& deferred) {
  Index own_bytes = 0;
  deferred.depth = deferred.input_bytes = deferred.largest_input_bytes = 0;
  for (const Tensor& x : deferred.inputs) {
    if (x.is_deferred()) {
      const Deferred& earlier = *x.value().deferred;
      deferred.depth = std::max(deferred.depth, earlier.depth + 1);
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

void measure_sources(Deferred& deferred) {
  Step& step = *deferred.step;
  for (const Tensor& x : deferred.inputs) {
    if (!x.defined()) continue;
    const bool looks_through = step.operation.depth == 0 && x.is_deferred() && x.value().deferred->step->inflated;
    deferred.source_size =
        std::max(deferred.source_size, looks_through ? x.value().deferred->source_size : distinct_elements(x));
  }
  step.inflated = step.operation.shape.elements() > 2 * deferred.source_size;
}

bool is_too_long(const Deferred& deferred) {
  const Index patience = deferred.step->inflated ? 2 : 1;  // A better place to stop usually follows.
  return deferred.depth > patience * most_depth ||
         deferred.input_bytes > patience * (most_input_bytes + 6 * deferred.largest_input_bytes);
}

enum class Purpose { reading, backward, shortening };

void plan_and_run(std::span<const Tensor> targets, Purpose purpose) {
  const std::shared_ptr<Recording> recording = targets[0].value().deferred->recording.lock();
  Recording* open = recording && recording->keeps_rules() ? recording.get() : nullptr;
  const Tiling tiling = targets[0].value().deferred->tiling;
  std::vector<Region> regions = plan(targets, tiling, purpose == Purpose::reading);
  // The later regions would be planned better together with the operations to come.
  if (purpose == Purpose::shortening) regions.resize(regions.size() - regions.size() / 4);
  if (open) share_budget(regions, tiling.lean_above_bytes - open->held_bytes);
  Observer::tell(&Observer::resumed);
  for (Region& region : regions) run(std::move(region), open);
}

void compute_each_recording(std::span<const Tensor> tensors, Purpose purpose) {
  for (const Tensor& first : tensors) {
    if (!first.is_deferred()) continue;
    const std::lock_guard lock(*first.value().guard);
    std::vector<Tensor> targets;
    for (const Tensor& x : tensors) {
      if (x.is_deferred() && x.value().guard == first.value().guard) targets.push_back(x);
    }
    if (!targets.empty()) plan_and_run(targets, purpose);
  }
}

}  // namespace

void compute(std::span<const Tensor> tensors) { compute_each_recording(tensors, Purpose::reading); }

void compute_for_backward(std::span<const Tensor> tensors) { compute_each_recording(tensors, Purpose::backward); }

bool is_large(const Operation& operation, std::span<const Tensor> inputs) {
  if (operation.is_view) return false;
  const auto holds_much = [](const Tensor& x) {
    return x.defined() && bytes_of(x.shape(), x.dtype()) >= large_from_bytes;
  };
  return bytes_of(operation.shape, operation.dtype) >= large_from_bytes ||
         std::any_of(inputs.begin(), inputs.end(), holds_much);
}

std::vector<Tensor> waiting_for(std::span<const Tensor> tensors) {
  std::vector<Tensor> graph;
  std::unordered_set<const Value*> seen;
  const auto add = [&](std::span<const Tensor> some) {
    for (const Tensor& x : some) {
      if (x.is_deferred() && seen.insert(&x.value()).second) graph.push_back(x);
    }
  };
  add(tensors);
  for (std::size_t next = 0; next < graph.size();) add(graph[next++].value().deferred->inputs);
  std::sort(graph.begin(), graph.end(),
            [](const Tensor& a, const Tensor& b) { return a.value().deferred->noted < b.value().deferred->noted; });
  return graph;
}

Tensor defer(Operation&& operation, std::span<const Tensor> inputs, std::vector<Index> input_slots) {
  const std::shared_ptr<Recording> recording = Recording::current();
  const std::lock_guard lock(*recording->guard);
  for (std::size_t i = 0; i < input_slots.size(); ++i) {
    // An input that was given another history must pass its gradient through the tape.
    const Tensor& x = inputs[i];
    if (x.is_deferred() && input_slots[i] != untracked && input_slots[i] != x.value().deferred->slot) x.array();
  }
  const auto value = std::make_shared<Value>(kernels::Array{nullptr, operation.shape, {}, operation.dtype});
  value->ready = false;
  value->guard = recording->guard;
  Labels labels(operation, inputs);
  const auto step = std::make_shared<Step>(Step{std::move(operation), std::move(labels)});
  value->deferred = std::make_shared<Deferred>(Deferred{step, {inputs.begin(), inputs.end()}, input_slots});
  Deferred& deferred = *value->deferred;
  deferred.recording = recording;
  measure_sources(deferred);
  measure_path(deferred);
  for (const Tensor& x : inputs) {
    if (!x.is_deferred() || deferred.tiling.rows > 0 || is_large(step->operation, inputs)) continue;
    deferred.trifles = std::max(deferred.trifles, x.value().deferred->trifles + 1);
  }

  Tensor result(value);
  if (!input_slots.empty()) {
    recording->add(step->operation.name, std::move(input_slots), {&result, 1}, nullptr);
    deferred.slot = result.trace().slot;
  }
  Observer::tell(&Observer::called, step->operation, inputs, result);
  if (deferred.trifles > most_trifles) result.array();
  while (result.is_deferred() && is_too_long(*value->deferred)) {
    plan_and_run({&result, 1}, Purpose::shortening);
    for (const Tensor& x : waiting_for({&result, 1})) measure_path(*x.value().deferred);
  }
  return result;
}

}  // namespace pairgrad
