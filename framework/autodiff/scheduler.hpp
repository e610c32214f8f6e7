#pragma once

#include "operation.hpp"

// The seam between the engine and whatever decides when operations run. Without a scheduler, each runs whole, at its
// call. A scheduler may put some off, and later run several together, as long as the numbers and the gradients come out
// the same.
namespace pairgrad {

class Recording;

/// Why results are wanted now.
enum class Purpose {
  reading,   ///< The program looks at them, and may look at others next.
  backward,  ///< The forward pass is over, so the other tensors that the program holds are unlikely to be read.
};

/// Its methods are called with the guard of the recording locked, except for `should_defer`.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  virtual bool should_defer(const Operation& operation, std::span<const Tensor> inputs) const = 0;
  /// Takes on an operation, by setting the `waiting` of its result. `input_slots` is as in a Recording::Node.
  virtual void defer(Operation&& operation, std::span<const Tensor> inputs, std::vector<Index> input_slots,
                     const Tensor& result) const = 0;
  /// Makes these results ready, which all wait under one recording or under closed ones, and adds nodes to it for the
  /// work that was done.
  virtual void compute(std::span<const Tensor> results, Purpose purpose) const = 0;
};

/// What a deferred result waits for. A scheduler derives from it to keep whatever else it needs.
struct Waiting {
  std::shared_ptr<const Scheduler> scheduler;
  std::weak_ptr<Recording> recording;  ///< The one that it was called under
};

/// The scheduler that each thread starts with, or null. The engine only declares this function. The planner defines
/// it, and a program that leaves the planner out defines its own.
std::shared_ptr<const Scheduler> default_scheduler();

void compute(std::span<const Tensor> tensors, Purpose purpose);

/// Whether `x` waits under the current recording, where all that have closed count as one. Only such a tensor is
/// scheduled together with the operations that read it, or else a result's rounding would depend on who had happened to
/// read `x` before.
bool waits_here(const Tensor& x);

}  // namespace pairgrad
