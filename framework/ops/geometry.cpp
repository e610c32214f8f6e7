#include "geometry.hpp"

#include <cmath>

#include "../ops.hpp"
#include "definition.hpp"

namespace pairgrad {
namespace {

// The root of a float64 sum of squares. At 0, where a root has an infinite slope, the gradient is 0.
Tensor length_from(const Tensor& squares, DType dtype) {
  using kernels::Formula;
  const auto forward = [dtype](Call& call) { return kernels::cast(kernels::map(Formula::sqrt, call[0]), dtype); };
  const auto rule = [](const Tensor& g, const Call& call, InputGradients& inputs) {
    const Tensor y = cast(call.result, DType::float64);
    inputs.add(0, where(y, g / (2 * where(y, y, 1)), 0));
  };
  const auto fused = [](const kernels::Array& g, const Call& call, InputGradients& inputs) {
    inputs.add(0, kernels::map_over(Formula::length_gradient, kernels::cast(g, DType::float64),
                                    kernels::cast(call.result, DType::float64)));
  };
  return dispatch({.name = "norm",
                   .shape = squares.shape(),
                   .dtype = dtype,
                   .forward = forward,
                   .rule = rule,
                   .fused = fused,
                   .reads = reads::result,
                   .tiling = {element_wise}},
                  {squares});
}

}  // namespace

Tensor cross(const Tensor& a, const Tensor& b, Axis axis) {
  const Shape shape = broadcast_shapes("cross", a.shape(), b.shape());
  const int along = checked_axis("cross", shape, axis) - shape.rank();
  require(std::min(a.rank(), b.rank()) >= -along && a.shape()[along] == 3 && b.shape()[along] == 3,
          "cross: axis {} of {} and of {}, which broadcasting aligns at their ends, must have size 3", along, a.shape(),
          b.shape());
  const auto next = [&](const Tensor& x) { return gather(x, tensor({1, 2, 0}), along); };
  return next(a * next(b) - next(a) * b);
}

Tensor norm(const Tensor& x, double p, const Over& over, Flag keep_axes) {
  require(p >= 1, "norm: p must be at least 1, but is {}; the length along the last axis is norm(x, 2, -1)", p);
  for (const Index axis : over.axes.value_or(Axes{})) checked_axis("norm", x.shape(), axis);
  const Tensor values = detail::as_float(x);
  if (p == 1 || x.size() == 0) return sum(abs(values), over, keep_axes);
  if (std::isinf(p)) return max(abs(values), over, keep_axes);
  if (p == 2 && values.dtype() == DType::float32)
    return length_from(detail::sum_of_squares(values, over, keep_axes), DType::float32);
  // If the powers of the largest value would leave the range, it serves as the unit. Those that still underflow do not
  // count.
  const double limit = std::exp2((values.dtype() == DType::float32 ? 60 : 400) / p);
  const Tensor largest = max(abs(detail::constant(values)), over, true);
  const Tensor unit = where((largest > limit || largest < 1 / limit) && largest * 0 == 0 && largest > 0, largest, 1);
  const Tensor shares = values / unit;
  // A root curves infinitely at 0, and so does a power below 2, so zeros go round them.
  const auto power = [](const Tensor& v, double e) { return where(v, pow(where(v, v, 1), e), 0); };
  const Tensor total = sum(p < 2    ? power(abs(shares), p)
                           : p == 2 ? square(shares)
                                    : pow(abs(shares), p),
                           over, keep_axes);
  return reshape(unit, total.shape()) * (p == 2 ? length_from(total, total.dtype()) : power(total, 1 / p));
}

Tensor cdist(const Tensor& a, const Tensor& b, double p) {
  require(a.rank() >= 2 && b.rank() >= 2 && a.shape()[-1] == b.shape()[-1],
          "cdist: shapes {} and {} do not fit [..., N, d] and [..., M, d]", a.shape(), b.shape());
  broadcast_shapes("cdist", a.shape().before(-2), b.shape().before(-2));
  require(p >= 1, "cdist: p must be at least 1, but is {}", p);
  if (p == 2 && a.shape()[-1] >= 32 && a.dtype() == DType::float32 && b.dtype() == DType::float32) {
    // |a - b|² = |a|² + |b|² - 2 a·b, which is a product. The subtraction cancels digits, so it is done in float64.
    const Tensor left = cast(a, DType::float64);
    const Tensor right = transpose(cast(b, DType::float64));
    const Tensor sizes = sum(square(left), -1, true) + sum(square(right), -2, true);
    const Tensor squares = sizes - matmul(2 * left, right);
    const Tensor is_zero = squares <= 0x1p-48 * detail::constant(sizes);
    return where(is_zero, 0, cast(sqrt(where(is_zero, 1, squares)), DType::float32));
  }
  // With the coordinates outermost, the kernels get long rows.
  return norm(unsqueeze(transpose(a), -1) - unsqueeze(contiguous(transpose(b)), -2), p, -3);
}

}  // namespace pairgrad
