#pragma once

#include <string>

#include "record.hpp"

// How a built-in operation describes itself, so that the planner can run it whole or on tiles.
namespace pairgrad {

/// One run of an operation, on whole tensors or on a tile of each.
struct Call {
  std::span<const Tensor> inputs;  ///< Going backward, only those that the operation `reads` are sure to be there.
  const Shape& shape;              ///< Of the result
  kernels::Array into{};           ///< If defined, a good place for the result. It may be an `element_wise` input's.
  Tensor result{};                 ///< Going backward, if the operation `reads` it
  Tensor note{};                   ///< Something small that `forward` may leave for `backward`

  const kernels::Array& operator[](std::size_t input) const { return inputs[input].array(); }
};

/// What a gradient rule looks at. Anything else need not be kept or recomputed for it.
struct Reads {
  std::uint32_t inputs = 0;  ///< A bit for each, with the first lowest
  bool result = false;

  bool input(std::size_t i) const { return i < 32 && (inputs >> i & 1U) != 0; }
};

/// A factor is read only for the other one's gradient, so that masking, for one, holds on to nothing large.
inline Reads partners_of(const Tensor& a, const Tensor& b) {
  return {(is_tracked(b) ? 0b01U : 0U) | (is_tracked(a) ? 0b10U : 0U)};
}

/// The axes of an operation whose inputs broadcast, and whose results each depend on the same element of the inputs.
constexpr const char* element_wise = "...->...";

struct Operation {
  std::string name{};
  /// In einsum's manner, as "...K,KN->...N". Terms are aligned at their last axis, and the last input's term serves for
  /// further inputs. Capitals may not be cut. If a small letter is cut that the result lacks, the tiles' results are
  /// added up. Left empty, the operation always runs whole.
  std::string axes{};
  Shape shape{};
  DType dtype = DType::float32;
  std::function<kernels::Array(Call& call)> forward{};
  Reads reads{};
  /// `grad` may be written over if it `is_writable`. Without a rule, the result is a constant.
  std::function<void(kernels::Array grad, const Call& call, InputGradients& inputs)> backward{};
  Index depth = 0;       ///< For a product of the first two inputs, the multiplications behind each result
  bool is_view = false;  ///< The result shares the memory of the input, so it is free to repeat.
  Axes order{};          ///< How a stored result lies in memory, if not row-major. `into` may then be strided.
};

/// Runs the operation, now or later, and notes it on the open tape. The caller has checked the inputs.
Tensor operate(Operation&& operation, std::span<const Tensor> inputs);
inline Tensor operate(Operation&& operation, std::initializer_list<Tensor> inputs) {
  return operate(std::move(operation), std::span(inputs));
}

/// Runs the operation now, and gives it a gradient rule if `rule` is not null.
Tensor run_whole(const Operation& operation, std::span<const Tensor> inputs, GradientRule* rule);

/// An operation's `axes`, written out: a character for each axis of each tensor, the same where they go together.
struct Labels {
  static constexpr char whole = '*';  ///< An axis that may not be cut, or has size 1

  std::vector<std::string> inputs;
  std::string result;

  Labels(const Operation& operation, std::span<const Tensor> tensors);
};

/// "abc", for a rank of 3.
inline std::string letters(int rank) { return std::string("abcdefghijklmnopqrstuvwxyz", rank); }

/// The axes of an operation that keeps every axis in its place, but needs one of them whole.
inline std::string whole_along(int axis, int rank) {
  const std::string term = letters(rank).replace(axis, 1, "A");
  return term + "->" + term;
}

}  // namespace pairgrad
