#include "pairgrad/framework/ops/masks.hpp"

#include "pairgrad/framework/kernels/noise.hpp"
#include "pairgrad/framework/operation.hpp"
#include "pairgrad/framework/ops/arithmetic.hpp"
#include "pairgrad/framework/ops/creation.hpp"
#include "pairgrad/framework/ops/shapes.hpp"

namespace pairgrad {
namespace {

void check_rate(double rate) { require(rate >= 0 && rate < 1, "dropout: the rate must be in [0, 1), but is {}", rate); }

}  // namespace

Tensor checked_mask(std::string_view operation, const Tensor& mask, const Shape& shape, DType dtype) {
  if (!mask.defined()) return mask;
  require(broadcasts_to(mask.shape(), shape), "{}: the mask {} does not broadcast to {}", operation, mask.shape(),
          shape);
  for (const double value : mask.dtype() == DType::boolean ? std::vector<double>{} : mask.to_vector()) {
    require(value == 0 || value == 1, "{}: a mask holds 1 to keep and 0 to leave out, but this one holds {}", operation,
            value);
  }
  return cast(mask.traced({}), dtype);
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
  return operate({"dropout_mask", element_wise, shape, dtype, forward},
                 {reshape(arange(rows.elements()) * columns, rows), arange(columns)});
}

Tensor dropout(const Tensor& x, double rate, Rng* rng, const Axes& shared_axes) {
  check_rate(rate);
  Shape shape = x.shape();
  for (const Index axis : shared_axes) shape[checked_axis("dropout", shape, axis)] = 1;
  return rng && rate > 0 ? x * dropout_mask(shape, rate, *rng, x.dtype()) : x;
}

}  // namespace pairgrad
