#pragma once

#include <string>

#include "../base/utility.hpp"
#include "input_gradients.hpp"

// What an operation is, and what happens when one is called.
namespace pairgrad {

/// One run of an operation: on whole tensors, or on a tile, which is the same small part of each.
struct Call {
  std::span<const Tensor> inputs;  ///< Going backward, only those that the operation `reads` are sure to be there.
  const Shape& shape;              ///< Of the result
  kernels::Array into{};           ///< If defined, a good place for the result. It may be an `element_wise` input's.
  Tensor result{};                 ///< Going backward, if the operation `reads` it
  Tensor saved{};                  ///< Something small that `forward` may leave for `fused`

  /// An input's numbers, for a kernel.
  const kernels::Array& operator[](std::size_t input) const { return inputs[input].array(); }
};

/// Which tensors a gradient rule looks at. The others need not be kept for the backward pass, which saves memory.
struct Reads {
  std::uint32_t input_bits = 0;  ///< The lowest stands for the first input, and the highest also for any after it.
  bool result = false;
  bool factors = false;  ///< As in a product, each of the first two inputs is read only for the other's gradient.

  bool input(std::size_t i) const { return (input_bits >> std::min<std::size_t>(i, 31) & 1U) != 0; }
  /// The same, with `factors` worked out for inputs that have these slots.
  Reads given(std::span<const Index> slots) const;
  friend constexpr Reads operator|(Reads a, Reads b) {
    return {a.input_bits | b.input_bits, a.result || b.result, a.factors || b.factors};
  }
};

/// For an operation's definition: `.reads = reads::inputs(0, 1) | reads::result`.
namespace reads {
constexpr Reads inputs(std::integral auto... numbers) { return {((1U << numbers) | ...)}; }
constexpr Reads nothing{}, all_inputs{~0U}, result{0, true}, factors{0, false, true};
}  // namespace reads

/// What a scheduler must know to run an operation on tiles. The engine itself has no use for it.
struct TilingHints {
  /// Which axes go together, written as an einsum equation: "...K,KN->...N". Terms are aligned at their last axis, and
  /// the last input's term also serves for any further inputs. Axes with a small letter, and those under "...", may be
  /// cut into tiles. Axes with a capital must stay whole. If the result lacks a small letter, the results of the tiles
  /// along it are added up. An operation that leaves this empty runs whole, at its call.
  std::string axes{};
  Index summed_length = 0;  ///< For a product of the first two inputs, how many terms each element of the result adds
  bool is_view = false;     ///< The result shares the memory of the input, so it costs nothing to repeat.
  bool takes_maximum = false;  ///< The tiles' results are not added up: the largest is taken.
  Axes order{};                ///< How a stored result lies in memory, if not row-major. `into` may then be strided.
};

/// The axes of an operation whose inputs broadcast, and whose results each depend on the same element of the inputs.
constexpr const char* element_wise = "...->...";

/// One call of a differentiable function, described.
struct Operation {
  using Rule = Function<void(const Tensor& grad, const Call& call, InputGradients& inputs)>;
  using FusedRule = Function<void(kernels::Array grad, const Call& call, InputGradients& inputs)>;

  std::string name{};
  Shape shape{};                 ///< Of the result
  DType dtype = DType::float32;  ///< Of the result
  Function<Tensor(Call& call)> forward{};
  /// The chain rule: given `grad`, the loss's gradient with respect to the result, it adds to each wanted input's.
  /// It is written in ordinary operations on `grad` and the call's tensors, so it can itself be differentiated.
  Rule rule{};
  /// Optional, and preferred wherever no higher derivative is taken: the same, by a kernel. It may write over `grad` if
  /// that `is_writable`.
  FusedRule fused{};
  Reads reads = reads::all_inputs | reads::result;
  TilingHints tiling{};
};

/// Runs the operation, now or later, and notes it on the open tape. It trusts the description, and that the caller has
/// checked the inputs. For an operation of your own call `operate`, which tests the description and then calls this.
Tensor dispatch(Operation&& operation, std::span<const Tensor> inputs);
inline Tensor dispatch(Operation&& operation, std::initializer_list<Tensor> inputs) {
  return dispatch(std::move(operation), std::span(inputs));
}

/// The same values as a constant: no gradient flows back through it.
Tensor stop_gradient(const Tensor& x);

/// `record`, for an operation with several outputs, which it replaces with tracked ones.
void record_many(std::string_view name, std::span<Tensor> outputs, std::span<const Tensor> inputs, GradientRule rule);

/// The short form of an operation that has been computed already: returns `output`, and notes on the open tape that it
/// came from `inputs`. The backward pass calls `rule(const Tensor& grad, InputGradients& inputs)`, so that must capture
/// by value.
template <class Rule>
Tensor record(std::string_view name, Tensor output, std::initializer_list<Tensor> inputs, Rule rule) {
  record_many(name, {&output, 1}, inputs,
              [rule = std::move(rule)](std::span<Tensor> grads, InputGradients& to) { rule(grads[0], to); });
  return output;
}

/// Whether the open tape will want this tensor's gradient.
bool is_tracked(const Tensor& x);

namespace detail {

/// What an operation returns if it has nothing to do, as a reshape to the same shape has. That is `x` itself wherever
/// nothing could tell the difference, but under NoGrad it is a constant like any other result.
Tensor unchanged(const Tensor& x);
/// The operation that gives its input back, as a new tensor.
Operation identity(const char* name, const Tensor& x);
/// `stop_gradient`, for use inside an operation, where it changes no derivative. Observers are not told.
Tensor constant(const Tensor& x);

// For schedulers.

/// Runs the operation on whole tensors.
Tensor run_forward(const Operation& operation, Call& call);
/// Runs the fused rule if there is one, and else the plain one.
void run_backward(const Operation::Rule& rule, const Operation::FusedRule& fused, Tensor grad, const Call& call,
                  InputGradients& inputs);
/// The step of the backward pass for a call that has run. It keeps the tensors that the operation reads.
GradientRule backward_step(const Operation& operation, const Call& call, const Tensor& result);

}  // namespace detail
}  // namespace pairgrad
