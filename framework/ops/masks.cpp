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

// Larger values could overflow in a product, and a mask's zero times an infinity is NaN.
constexpr double tame_below = 1e6;

Tensor is_kept(const Tensor& x, const Tensor& mask) { return mask || abs(detail::constant(x)) < tame_below; }

// `mask` [..., 1] broadcasts to the rows of `x`.
bool has_wild_padding(const kernels::Array& x, const kernels::Array& mask) {
  if (x.size() == 0) return false;
  const kernels::Array flags = kernels::contiguous(kernels::broadcast(mask, x.shape.before(-1) + Shape{1}));
  const std::string_view kept(flags.data<char>(), flags.size());
  const kernels::Array rows = x.strides[-1] == 1 ? x : kernels::contiguous(x);
  const bool is_dense = kernels::is_contiguous(rows);
  for (std::size_t first = 0, end = 0; (first = kept.find('\0', end)) != std::string_view::npos;) {
    end = is_dense ? std::min(kept.find('\1', first), kept.size()) : first + 1;
    const auto row = static_cast<Index>(first);
    const bool is_tame = with_float_type(x.dtype, [&]<class T>() {
      return kernels::routines<T>().all_below(rows.data<T>() + kernels::offset_of(rows, x.rank() - 1, row),
                                              (static_cast<Index>(end) - row) * x.shape[-1], T(tame_below));
    });
    if (!is_tame) return true;
  }
  return false;
}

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

// Padding is nearly always tame already. So this is a view that looks at the padded rows alone, and seldom copies.
Tensor with_tame_padding(const Tensor& x, const Tensor& mask) {
  if (!mask.defined() || !is_float(x.dtype())) return detail::unchanged(x);
  const Tensor rows = unsqueeze(detail::as_type(mask, DType::boolean), -1);
  const Shape shape = broadcast_shapes("with_tame_padding", x.shape(), rows.shape());
  if (!x.is_deferred() && shape == x.shape() && !has_wild_padding(x, rows)) return detail::unchanged(x);
  const auto forward = [](Call& call) -> Tensor {
    if (!has_wild_padding(call[0], call[1])) return call[0];
    call.saved = is_kept(call[0], call[1]);
    return where(call.saved, Tensor(call[0]), 0);
  };
  const auto rule = [](const Tensor& g, const Call& call, InputGradients& inputs) {
    inputs.add(0, where(is_kept(call.inputs[0], call.inputs[1]), g, 0));
  };
  const auto fused = [](kernels::Array g, const Call& call, InputGradients& inputs) {
    inputs.add(0, call.saved.defined() ? where(call.saved, Tensor(g), 0) : Tensor(std::move(g)));
  };
  return dispatch({.name = "tame_padding",
                   .shape = shape,
                   .dtype = x.dtype(),
                   .forward = forward,
                   .rule = rule,
                   .fused = fused,
                   .reads = reads::all_inputs,
                   .tiling = {.axes = "...C,...C->...C", .is_view = true}},
                  {broadcast_to(x, shape), rows});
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
