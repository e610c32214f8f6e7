#pragma once

#include <span>
#include <vector>

#include "routines.hpp"

// These keep the reduced axes, with size 1. They take distinct axes counted from the front. Bools sum to int64.
namespace pairgrad::kernels {

/// Adds in a tree, so that the error grows with the logarithm of the count, whatever the number of threads.
Array sum(const Array& x, const Axes& axes);
/// The same of a float array's squares, as float64. Those of float32 values then neither overflow nor underflow.
Array sum_of_squares(const Array& x, const Axes& axes);
/// The gradient of `x`, given that of those sums.
Array sum_of_squares_backward(const Array& grad, const Array& x);

/// NaN if any value is. No reduced axis may be empty.
Array max(const Array& x, const Axes& axes);
/// The gradient of `x`, given that of its largest values `top`. The axes are in ascending order.
Array max_backward(const Array& grad, const Array& top, const Array& x, const Axes& axes);

/// The int64 position of the first largest value, or of the first NaN.
Array argmax(const Array& x, int axis);
/// The running sums of a float or int64 array, from the start of an axis or from its end.
Array cumsum(const Array& x, int axis, bool backwards);
/// Undoes broadcasting: sums `x` down to `shape`.
Array sum_to(const Array& x, const Shape& shape);

/// In each list of arrays of one shape and type, adds the others, in order, onto the first, which is contiguous.
void add_onto_first(std::span<std::vector<Array>> lists, Formula sum = Formula::add);

}  // namespace pairgrad::kernels
