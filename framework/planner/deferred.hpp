#pragma once

#include "../autodiff/context.hpp"
#include "../autodiff/operation.hpp"

namespace pairgrad {

/// A deferred operation, apart from the tensors that it holds.
struct Step {
  Operation operation;
  Labels labels;
  /// Much larger than what it is made from, as an outer product is, or a cheap function of such a result.
  bool inflated = false;
  int runs = 0;  ///< How often it has been computed without being stored
};

/// What a tensor that is not ready waits for. Its inputs lead to the rest of the graph, so unread work just vanishes.
struct Deferred {
  std::shared_ptr<Step> step;
  std::vector<Tensor> inputs;
  std::vector<Index> input_slots;  ///< Empty if it is not tracked
  Index slot = untracked;
  std::weak_ptr<Recording> recording{};
  Tiling tiling = context().tiling;
  Moment noted = now();
  Index source_size = 0;  ///< The largest of the tensors that it, or the inflated results before it, are made from
  Index trifles = 0;      ///< How many small operations and views in a row it ends
  // Along the longest path behind it:
  Index depth = 0;
  Index input_bytes = 0;
  Index largest_input_bytes = 0;
};

/// Whether it works on tensors so large that planning pays.
bool is_large(const Operation& operation, std::span<const Tensor> inputs);

/// Returns the operation's result without running it, unless too much is waiting by now.
Tensor defer(Operation&& operation, std::span<const Tensor> inputs, std::vector<Index> input_slots);

/// `compute`, at the end of a forward pass, when the other tensors that the program holds are unlikely to be read.
void compute_for_backward(std::span<const Tensor> tensors);

/// The graph behind some deferred tensors of one recording, in the order of the calls. The caller holds their guard.
std::vector<Tensor> waiting_for(std::span<const Tensor> tensors);

inline Index bytes_of(const Shape& shape, DType dtype) { return shape.elements() * size_of(dtype); }

}  // namespace pairgrad
