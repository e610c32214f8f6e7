#pragma once

#include <optional>

#include "arguments.hpp"

// Operations that rearrange one tensor. They give views where they can. A negative axis counts from the end.
namespace pairgrad {

/// The same elements in row-major order. One size may be -1, for whatever is left.
Tensor reshape(const Tensor& x, const Shape& shape);
/// Merges the axes from `first` to `last` into one.
Tensor flatten(const Tensor& x, Axis first = 0, Axis last = -1);
/// Swaps two axes.
Tensor transpose(const Tensor& x, Axis first = -2, Axis second = -1);
/// Axis i of the result is axis order[i] of `x`.
Tensor permute(const Tensor& x, const Axes& order);
/// Inserts an axis of size 1, which becomes `axis` of the result; and removes one.
Tensor unsqueeze(const Tensor& x, Axis axis);
Tensor squeeze(const Tensor& x, Axis axis);
/// Repeats `x` along new leading axes and its axes of size 1.
Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// Positions start, start + step, ... short of `stop` along an axis. Negative ones count from the end.
Tensor slice(const Tensor& x, Axis axis, Count start, std::optional<Count> stop = std::nullopt, Count step = 1);
/// One position along an axis, which is dropped.
Tensor select(const Tensor& x, Axis axis, Count position);
/// The elements whose positions along two axes of one size are equal. The second axis is dropped.
Tensor diagonal(const Tensor& x, Axis first, Axis second);
/// The same values in row-major memory.
Tensor contiguous(const Tensor& x);

namespace detail {
/// The same values, with their axes lying in memory in the given order, outermost first.
Tensor arranged(const Tensor& x, const Axes& order);
}  // namespace detail

}  // namespace pairgrad
