#pragma once

#include "reductions.hpp"

namespace pairgrad {

/// The cross product along an axis of size 3. The other axes broadcast.
Tensor cross(const Tensor& a, const Tensor& b, Axis axis = -1);

/// The p-norm, for p from 1 to infinity: `norm(x, 2, -1)` is each vector's length. Its gradient at zero is 0.
Tensor norm(const Tensor& x, double p = 2, const Over& over = {}, Flag keep_axes = false);

/// The distances between the points a [..., N, d] and b [..., M, d] -> [..., N, M]. The leading axes broadcast.
Tensor cdist(const Tensor& a, const Tensor& b, double p = 2);

}  // namespace pairgrad
