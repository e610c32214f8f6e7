#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "tensor.hpp"

namespace pairgrad {

/// A slot, in which the gradient of one tensor is added up. Each use of the tensor contributes a term.
struct GradientSum {
  Shape shape;
  DType dtype = DType::float32;
  Tensor total{};                                   ///< Undefined until something is added
  std::optional<kernels::Array>* memory = nullptr;  ///< If given and still there, the best memory for the total
};

/// In place of the number of a slot, for a tensor whose gradient nothing wants.
constexpr Index untracked = -1;

/// total += gradient, now, and in place if possible. An undefined tensor counts as zero.
void add_onto(Tensor& total, Tensor gradient);

/// Where a gradient rule puts the gradients of its operation's inputs, which are numbered as the operation listed them.
class InputGradients {
 public:
  using Add = void (*)(Tensor& total, Tensor gradient);
  InputGradients(std::string_view operation, std::span<GradientSum> sums, std::span<const Index> slots,
                 Add add = add_onto)
      : operation_(operation), sums_(sums), slots_(slots), add_(add) {}

  /// Whether anything needs this input's gradient. A rule should skip the work otherwise.
  bool wanted(std::size_t input) const;
  /// The shape of a wanted input.
  const Shape& shape(std::size_t input) const { return sums_[slots_[input]].shape; }
  /// Adds to an input's gradient. `gradient` has that input's shape and type.
  void add(std::size_t input, Tensor gradient);
  /// The operation's name, for messages.
  std::string_view operation() const { return operation_; }

  // A fused rule can save a pass over memory by taking the sum so far, adding onto it, and giving it back with `add`.

  /// Whether anything has been added to a wanted input's gradient yet.
  bool has_terms(std::size_t input) const { return sums_[slots_[input]].total.defined(); }
  /// The sum so far, which is undefined if there is none.
  kernels::Array take(std::size_t input);
  /// The same, but for a wanted input it is always defined, row-major and free to be written over.
  kernels::Array take_writable(std::size_t input);
  /// The sum so far, if any, and memory for the new one. Both are row-major, and they may be the same.
  std::pair<kernels::Array, kernels::Array> take_with_memory(std::size_t input);

 private:
  std::string_view operation_;
  std::span<GradientSum> sums_;
  std::span<const Index> slots_;
  Add add_;
};

/// One step of a backward pass. It gets the gradient of each output, undefined where the loss does not depend on it.
using GradientRule = std::function<void(std::span<Tensor> grads, InputGradients& inputs)>;

}  // namespace pairgrad
