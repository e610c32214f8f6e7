#include "statistics.hpp"

#include <cmath>

#include "../ops.hpp"

namespace pairgrad {
namespace {

// The values less their mean, and what the sum of their squares is divided by.
std::pair<Tensor, double> centred(const char* name, const Tensor& x, const Over& over, double correction) {
  double count = 1;
  for (const Index axis : over.axes.value_or(in_sequence(x.rank())))
    count *= static_cast<double>(x.shape()[checked_axis(name, x.shape(), axis)]);
  return {x - mean(x, over, true), std::max(0.0, count - correction)};
}

}  // namespace

Tensor var(const Tensor& x, const Over& over, const VarianceOptions& options) {
  const auto [offsets, count] = centred("var", x, over, options.correction);
  return cast(detail::sum_of_squares(offsets, over, options.keep_axes) / count, offsets.dtype());
}

Tensor stddev(const Tensor& x, const Over& over, const VarianceOptions& options) {
  const auto [offsets, count] = centred("stddev", x, over, options.correction);
  return norm(offsets, 2, over, options.keep_axes) / std::sqrt(count);
}

Tensor normalize(const Tensor& x, double p, const Over& over, double epsilon) {
  for (const Index axis : over.axes.value_or(Axes{})) checked_axis("normalize", x.shape(), axis);
  return x / clamp(norm(x, p, over, true), epsilon);
}

Tensor rms_norm(const Input& input, Tensor scale, std::optional<double> epsilon) {
  Tensor x = input;
  detail::require_one_float_type("rms_norm", {&x, &scale});
  require(x.rank() > 0 && (!scale.defined() || scale.shape() == x.shape().from(-1)),
          "rms_norm: the input {} must have a last axis, which the scale must match", x.shape());
  require(epsilon.value_or(0) >= 0, "rms_norm: epsilon must not be negative, but is {}", epsilon.value_or(0));
  Operand least = epsilon.value_or(input.dtype() == DType::float32 ? 0x1p-23 : 0x1p-52);
  if (x.dtype() == DType::float64 && x.size() > 0) {
    // Its squares have no wider type to go to, so each row is first brought near 1.
    const Tensor unit = clamp(max(abs(detail::constant(x)), -1, true), std::sqrt(least.tensor().item()));
    x /= unit;
    least = least / unit / unit;
  }
  x *= cast(rsqrt(detail::sum_of_squares(x, -1, true) / x.shape()[-1] + least), x.dtype());
  return scale.defined() ? x * scale : x;
}

}  // namespace pairgrad
