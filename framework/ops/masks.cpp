#include "masks.hpp"

#include "../kernels/noise.hpp"
#include "arithmetic.hpp"
#include "creation.hpp"
#include "definition.hpp"
#include "functions.hpp"
#include "shapes.hpp"

namespace pairgrad {
namespace {

void check_rate(double rate) { require(rate >= 0 && rate < 1, "dropout: the rate must be in [0, 1), but is {}", rate); }

}  // namespace

void require_same_axes(std::string_view operation, std::string_view name, const Tensor& x, const Shape& shape) {
  require(x.rank() == shape.rank() || x.rank() == 0,
          "{0}: the {1} {2} must have the {3} axes of {4}; use unsqueeze to give it size 1 along those that it is the "
          "same for",
          operation, name, x.shape(), shape.rank(), shape);
  require(broadcasts_to(x.shape(), shape), "{}: the {} {} does not broadcast to {}", operation, name, x.shape(), shape);
}

Tensor checked_mask(std::string_view operation, const Tensor& mask, const Shape& shape, DType dtype) {
  if (!mask.defined()) return mask;
  require_same_axes(operation, "mask", mask, shape);
  for (const double value : mask.dtype() == DType::boolean ? std::vector<double>{} : mask.to_vector()) {
    require(value == 0 || value == 1, "{}: a mask holds 1 to keep and 0 to leave out, but this one holds {}", operation,
            value);
  }
  return cast(detail::constant(mask), dtype);
}

Tensor checked_key_mask(std::string_view operation, const Tensor& mask, const Shape& shape, DType dtype) {
  if (!mask.defined()) return mask;
  require(mask.rank() > 0 && mask.shape()[-1] == shape[-1], "{}: the mask of keys must be {}, but is {}", operation,
          shape, mask.shape());
  Shape full = mask.shape();
  while (mask.rank() == 1 && full.rank() < shape.rank()) full = Shape{1} + full;
  return checked_mask(operation, reshape(detail::constant(mask), full), shape, dtype);
}

Tensor with_tame_padding(const Tensor& x, const Tensor& mask) {
  return mask.defined() ? where(unsqueeze(mask, -1) || abs(detail::constant(x)) < 1e6, x, 0) : detail::unchanged(x);
}

Tensor dropout_mask(const Shape& shape, double rate, Rng& rng, DType dtype) {
  check_rate(rate);
  require(is_float(dtype), "dropout: the type must be float32 or float64, not {}", dtype);
  if (shape.elements() <= 65536) return cast(rand(shape, rng, DType::float64) >= rate, dtype) * (1 / (1 - rate));

  // A larger mask is a function of the positions, so that a tile or a replay can make its own part of it.
  dtype = detail::widened(dtype);
  const Index columns = shape[-1];
  const Shape rows = shape.before(-1) + Shape{1};
  const auto forward = [=, seed = rng.bits()](Call& call) {
    return kernels::dropout_factors(call[0], call[1], seed, rate, dtype);
  };
  return dispatch(
      {.name = "dropout_mask", .shape = shape, .dtype = dtype, .forward = forward, .tiling = {element_wise}},
      {reshape(arange(rows.elements()) * columns, rows), arange(columns)});
}

Tensor dropout(const Tensor& x, double rate, Rng* rng, const Axes& shared_axes) {
  check_rate(rate);
  Shape shape = x.shape();
  for (const Index axis : shared_axes) shape[checked_axis("dropout", shape, axis)] = 1;
  return rng && rate > 0 ? x * dropout_mask(shape, rate, *rng, x.dtype()) : detail::unchanged(x);
}

}  // namespace pairgrad
