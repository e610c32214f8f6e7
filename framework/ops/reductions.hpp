#pragma once

#include <optional>

#include "arguments.hpp"

namespace pairgrad {

/// Which axes to reduce: one (`-1`), several (`{0, 2}`), or all if none is given.
struct Over {
  Over() = default;
  template <std::convertible_to<int> Number>
  Over(Number axis) : axes(Axes{Count(axis)}) {}
  Over(std::initializer_list<Index> list) : axes(list) {}
  Over(const Axes& list) : axes(list) {}

  std::optional<Axes> axes;
};

/// The reduced axes are dropped, or kept with size 1. The sum of bools is int64, and the mean of integers float32.
Tensor sum(const Tensor& x, const Over& over = {}, Flag keep_axes = false);
Tensor mean(const Tensor& x, const Over& over = {}, Flag keep_axes = false);
/// NaN if any value is. Ties share the gradient evenly.
Tensor max(const Tensor& x, const Over& over = {}, Flag keep_axes = false);
Tensor min(const Tensor& x, const Over& over = {}, Flag keep_axes = false);

/// log(sum(exp(x))), without overflow.
Tensor logsumexp(const Tensor& x, const Over& over = {}, Flag keep_axes = false);
/// Whether any value, or every one, is not zero: bool.
Tensor any(const Tensor& x, const Over& over = {}, Flag keep_axes = false);
Tensor all(const Tensor& x, const Over& over = {}, Flag keep_axes = false);

/// Undoes broadcasting, as a gradient rule must: sums `x` down to a shape that broadcasts to its own.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// The running sums along an axis. Those of bools are int64.
Tensor cumsum(const Tensor& x, Axis axis);

/// The int64 position of the first largest or smallest value, or of the first NaN, along an axis, which is dropped.
Tensor argmax(const Tensor& x, Axis axis = -1);
Tensor argmin(const Tensor& x, Axis axis = -1);

/// exp(logits) / sum(exp(logits)) along an axis, and its logarithm, in the same shape.
Tensor softmax(const Tensor& logits, Axis axis = -1);
Tensor log_softmax(const Tensor& logits, Axis axis = -1);

namespace detail {
/// As float64, in which the squares of float32 values neither overflow nor underflow.
Tensor sum_of_squares(const Tensor& x, const Over& over, bool keep_axes);
}  // namespace detail

}  // namespace pairgrad
