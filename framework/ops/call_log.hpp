#pragma once

#include <map>

#include "../autodiff/operation.hpp"
#include "../autodiff/recording.hpp"

namespace pairgrad::detail {

/// A function of tensors, with its arguments and its results in lists.
using ListFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// The calls that a function made on the way from its arguments to its results, kept so that their rules can be applied
/// as ordinary operations. A tape or another log that is open then sees those operations as it sees any others, which
/// is how a gradient gets a gradient of its own.
class CallLog {
 public:
  /// Runs `function(arguments)`.
  CallLog(const ListFunction& function, const std::vector<Tensor>& arguments);

  /// Whether a function is being logged on this thread.
  static bool is_open();

  const std::vector<Tensor>& results() const { return results_; }
  /// Lets go of the results, so that what only they need is never computed.
  void drop_results() { results_.clear(); }
  /// The gradient of sum(results * cotangents) for each argument. An undefined cotangent counts as zero.
  std::vector<Tensor> pull_back(std::span<const Tensor> cotangents) const;

 private:
  class Listener;

  bool varies(const Tensor& x) const { return x.defined() && x.origin().depends_on.contains(leaf_); }
  Index slot_of(const Tensor& x);
  std::vector<Index> slots_of(std::span<const Tensor> tensors);

  Identity leaf_ = new_identity();  // Stands for all the arguments, in the origins of what is computed from them
  std::vector<Tensor> results_;
  std::vector<Index> argument_slots_, result_slots_;
  std::vector<Recording::Node> nodes_;
  std::vector<GradientSum> sums_;
  std::map<std::weak_ptr<Value>, Index, std::owner_less<>> slots_;
};

/// The gradient rule of an operation whose kernel computes the same as `formula`, got by differentiating that formula.
/// The operation must read all of its inputs.
Operation::Rule rule_of(std::function<Tensor(std::span<const Tensor> inputs)> formula);

/// Throws unless every path from a function's arguments to its results was seen.
void require_unbroken_path(bool is_unbroken);

}  // namespace pairgrad::detail
