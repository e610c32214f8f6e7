#pragma once

#include <map>

#include "../planner/labels.hpp"

namespace pairgrad::detail {

/// Runs a user's operation on small made-up inputs, to see whether it does on tiles what it does whole.
class Trial {
 public:
  /// Throws if the operation's axes do not fit its tensors.
  Trial(const Operation& operation, std::span<const Tensor> inputs);

  /// Throws if the result, or `with_rule` a gradient, changes when an axis that may be cut is cut.
  /// Returns false if it cannot tell, because the operation refuses the made-up values.
  bool check_cuts(bool with_rule) const;
  /// A function that gives the same numbers each time, unless something that the operation reads has changed.
  std::function<std::vector<double>()> sampler() const;
  /// The same for all calls that `check_cuts` would treat alike.
  std::string signature() const;

 private:
  std::vector<Tensor> made_up(char label, Index count) const;
  std::vector<Tensor> outcomes(std::span<const Tensor> tensors, char label, Index first, Index end,
                               bool with_rule) const;

  const Operation& operation_;
  // Of each input, and then of the result:
  std::vector<std::string> labels_;
  std::vector<kernels::Array> forms_;  // Shapes and types, without memory
  std::vector<bool> is_given_;
  std::map<char, Index> sizes_;  // Of the axes that may be cut
};

}  // namespace pairgrad::detail
