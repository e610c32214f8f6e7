#pragma once

#include "arguments.hpp"

// A NaN counts as the largest value, and equal values keep their order.
namespace pairgrad {

struct Sorted {
  Tensor values;
  Tensor indices;  ///< int64: where along the axis each value was
};

Sorted sort(const Tensor& x, Axis axis = -1, Flag descending = false);

/// The `count` largest values along an axis, or the smallest, in that order.
Sorted topk(const Tensor& x, Count count, Axis axis = -1, Flag largest = true);

/// How many of the ascending `boundaries` [n] lie below each value, or, if `right`, at or below it: int64.
Tensor bucketize(const Tensor& x, const Tensor& boundaries, Flag right = false);

}  // namespace pairgrad
