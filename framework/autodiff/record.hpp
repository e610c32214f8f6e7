#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "tensor.hpp"

namespace pairgrad {

/// Where the gradient of one tensor is added up.
struct GradientSum {
  Shape shape;
  DType dtype = DType::float32;
  Tensor total{};                                  ///< Undefined until something is added
  std::optional<kernels::Array>* place = nullptr;  ///< If given and still there, the best memory for the total
};

/// In place of the number of a GradientSum, for a tensor whose gradient nothing wants.
constexpr Index untracked = -1;

/// total += gradient, in place if possible. An undefined tensor counts as zero.
const Tensor& add_onto(Tensor& total, Tensor gradient);

/// Where a gradient rule puts the gradients of its operation's inputs, which are numbered as the operation listed them.
class InputGradients {
 public:
  InputGradients(std::string_view operation, std::span<GradientSum> sums, std::span<const Index> slots)
      : operation_(operation), sums_(sums), slots_(slots) {}

  /// Whether anything needs this input's gradient. A rule may skip the work otherwise.
  bool wanted(std::size_t input) const;
  /// Adds to an input's gradient. `gradient` has that input's shape and type.
  void add(std::size_t input, Tensor gradient);

  /// The shape of a wanted input.
  const Shape& shape(std::size_t input) const { return sums_[slots_[input]].shape; }
  /// Removes what has been added so far, which may be undefined, so that a kernel can add onto it in place.
  kernels::Array take(std::size_t input);
  /// The same, but for a wanted input it is always defined, row-major and free to be written over.
  kernels::Array take_writable(std::size_t input);
  /// For a kernel that adds as it writes: what has been added so far, if anything, and memory for the new total. Both
  /// are row-major, and they may be the same.
  std::pair<kernels::Array, kernels::Array> take_with_memory(std::size_t input);

 private:
  std::string_view operation_;
  std::span<GradientSum> sums_;
  std::span<const Index> slots_;
};

/// Gets the gradient of each output, undefined for one that the loss does not depend on.
using GradientRule = std::function<void(std::span<Tensor> grads, InputGradients& inputs)>;

/// `record`, for an operation with several outputs, which it replaces with tracked ones.
void record_many(std::string_view name, std::span<Tensor> outputs, std::span<const Tensor> inputs, GradientRule rule);

/// Makes an operation that runs whole: returns `output`, and notes on the open tape that it came from `inputs`.
/// `backward` calls `rule(const Tensor& grad, InputGradients& inputs)` later, so the rule must capture by value.
template <class Rule>
Tensor record(std::string_view name, Tensor output, std::initializer_list<Tensor> inputs, Rule rule) {
  record_many(name, {&output, 1}, inputs,
              [rule = std::move(rule)](std::span<Tensor> grads, InputGradients& to) { rule(grads[0], to); });
  return output;
}

/// Whether the open tape will want this tensor's gradient.
bool is_tracked(const Tensor& x);

}  // namespace pairgrad
