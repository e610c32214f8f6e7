#pragma once

#include "../autodiff/scheduler.hpp"
#include "labels.hpp"
#include "ledger.hpp"

// The planner is a scheduler that runs chains of operations on cache-sized tiles, so that the results in between never
// travel to main memory. Read it in this order:
//
//   planner.cpp   which operations wait, and for how long; ledger.cpp counts what they keep alive
//   plan.cpp      from the waiting operations to regions, each of which growth.cpp finds
//   budget.cpp    which inner results the tape keeps, and which it computes again
//   forward.cpp   running a region, and backward.cpp, its gradient
namespace pairgrad::planner {

/// Below this, a tensor is not worth cutting.
constexpr Index large_from_bytes = Index{128} << 10;
/// Results that come to less than this stay in the cache anyway, so planning them would take longer than it saves.
constexpr Index planned_from_bytes = Index{4} << 20;

/// A deferred operation, apart from the tensors that it holds. A region keeps it for its backward pass.
struct Step {
  Operation operation;
  Labels labels;
  /// Much larger than what it is made from, as an outer product is, or a cheap function of such a result.
  bool inflated = false;
  bool repeatable =
      false;     ///< So inflated, and so cheap, that a second reader had better compute it again than store it
  int runs = 0;  ///< How often it has been computed without being stored

  bool is_product() const { return operation.tiling.summed_length > 0; }
  bool is_view() const { return operation.tiling.is_view; }
};

/// What a tensor that is not ready waits for. Its inputs lead to the rest of the graph, and nothing else holds that, so
/// work that is never read vanishes with its last tensor.
struct Deferred : Waiting {
  std::shared_ptr<Step> step;
  std::vector<Tensor> inputs;
  std::vector<Index> input_slots;  ///< Empty if it is not tracked
  Index slot = untracked;
  Moment called = now();
  std::shared_ptr<Claim> own_claim{};
  std::vector<std::shared_ptr<Claim>> input_claims{};
  Index path_length = 0;    ///< Of the longest path of waiting operations behind it
  Index small_steps = 0;    ///< How many small operations and views in a row it ends
  Index reductions = 0;     ///< How often that path goes from an inflated result to one that is not
  Index waiting_bytes = 0;  ///< Of its result and the waiting ones behind it, counted until a plan is worth making

  /// The inflated results that lead to this one, and would have to be computed again with it.
  struct Chain {
    Index source_size = 0;  ///< The largest of the tensors that they are made from
    Index length = 0;
    Index reductions_before = 0;  ///< At its start
  } chain{};
};

/// For a tensor that is not ready. The caller holds its guard.
inline Deferred& deferred_of(const Tensor& x) { return static_cast<Deferred&>(*x.value().waiting); }

/// The graph behind some deferred tensors of one recording, in the order of the calls. The caller holds their guard.
std::vector<Tensor> waiting_for(std::span<const Tensor> tensors);

/// Roughly, in multiplications. A pass over an element costs about as much as 16.
inline double work_per_element(const Operation& operation) {
  return 16 + static_cast<double>(operation.tiling.summed_length);
}

inline Index bytes_of(const Shape& shape, DType dtype) { return shape.elements() * size_of(dtype); }

}  // namespace pairgrad::planner
