#include "products.hpp"

#include "../kernels/matmul.hpp"
#include "../kernels/reduce.hpp"
#include "einsum.hpp"
#include "reductions.hpp"
#include "shapes.hpp"
#include "types.hpp"

namespace pairgrad {
namespace {

using kernels::Array;
using kernels::as_matrices;

Array as_matrix(const Array& x, int row_axes) {
  if (x.rank() == 2 && row_axes == 1) return as_matrices(x);
  return as_matrices(kernels::reshape(x, {x.shape.before(row_axes).elements(), x.shape.from(row_axes).elements()}));
}

Tensor flattened(const Tensor& x, int row_axes) {
  return reshape(x, {x.shape().before(row_axes).elements(), x.shape().from(row_axes).elements()});
}

// The weights of one call of `linear`, which all its tiles share, and their transpose.
struct PackedWeights {
  kernels::PackedFactor forward, backward;
};

// Adds the product a b onto an input's gradient, in place if possible.
void add_product(InputGradients& inputs, std::size_t input, const Array& a, const Array& b,
                 kernels::PackedFactor* packed = nullptr) {
  const Shape shape{a.shape[0], b.shape[1]};
  auto [start, total] = inputs.take_with_memory(input);
  if (start.defined()) start = kernels::reshape(start, shape);
  if (packed) {
    packed->multiply_into(kernels::reshape(total, shape), a, b, start);
  } else {
    kernels::matmul_into(kernels::reshape(total, shape), a, b, start);
  }
  start = {};
  inputs.add(input, std::move(total));
}

// Adds the transpose of a b onto a matrix's gradient, which thus becomes column-major.
void add_transposed_product(InputGradients& inputs, std::size_t input, const Array& a, const Array& b) {
  Array start = inputs.take(input);
  if (start.defined()) start = kernels::contiguous(kernels::transpose(start));
  Array total = kernels::is_writable(start) ? start : kernels::empty({a.shape[0], b.shape[1]}, a.dtype);
  kernels::matmul_into(total, a, b, start);
  start = {};
  inputs.add(input, kernels::transpose(std::move(total)));
}

}  // namespace

Tensor linear(const Input& input, Tensor weights, Tensor bias, int in_axes) {
  Tensor x = input;
  detail::require_one_float_type("linear", {&x, &weights, &bias});
  require(in_axes > 0 && in_axes <= std::min(x.rank(), weights.rank()) &&
              x.shape().from(-in_axes) == weights.shape().before(in_axes),
          "linear: the last {} of the input's sizes {} must equal the first of the weights' {}", in_axes, x.shape(),
          weights.shape());
  const Shape leading = x.shape().before(-in_axes);
  const Shape out = weights.shape().from(in_axes);
  if (bias.defined()) require(bias.shape() == out, "linear: the bias is {}, but must be {}", bias.shape(), out);

  const bool packing_pays =
      weights.size() > 0 && weights.size() <= 65536 && x.size() >= std::max<Index>(16384, 4 * weights.size());
  const auto packed = packing_pays ? std::make_shared<PackedWeights>() : nullptr;
  const auto forward = [in_axes, packed](Call& call) {
    const Array rows = as_matrix(call[0], call[0].rank() - in_axes);
    const Array matrix = as_matrix(call[1], in_axes);
    Array y = call.into.defined() ? call.into : kernels::empty(call.shape, rows.dtype);
    const Array product = kernels::reshape(y, {rows.shape[0], matrix.shape[1]});
    const Array start =
        call.inputs[2].defined() ? kernels::reshape(kernels::contiguous(call[2]), {matrix.shape[1]}) : Array{};
    if (packed) {
      packed->forward.multiply_into(product, rows, matrix, start);
    } else {
      kernels::matmul_into(product, rows, matrix, start);
    }
    return y;
  };
  // For y = x w + b, with x and w as matrices: dx = g wᵀ, dw = xᵀ g, and db is the sum of the rows of g.
  const auto rule = [in_axes, row_axes = leading.rank()](const Tensor& grad, const Call& call, InputGradients& inputs) {
    const Shape rows = grad.shape().before(row_axes);
    const Tensor g = reshape(grad, rows + Shape{grad.shape().from(row_axes).elements()});
    if (inputs.wanted(0))
      inputs.add(0, reshape(linear(g, transpose(flattened(call.inputs[1], in_axes))), inputs.shape(0)));
    if (inputs.wanted(1)) {
      const Tensor product = linear(transpose(flattened(call.inputs[0], row_axes)), flattened(g, row_axes));
      inputs.add(1, reshape(product, inputs.shape(1)));
    }
    if (inputs.wanted(2)) inputs.add(2, sum_to(grad, inputs.shape(2)));
  };
  const auto fused = [in_axes, packed, row_axes = leading.rank()](const Array& grad, const Call& call,
                                                                  InputGradients& inputs) {
    const Array g = as_matrix(grad, row_axes);
    if (inputs.wanted(0))
      add_product(inputs, 0, g, kernels::transpose(as_matrix(call[1], in_axes)), packed ? &packed->backward : nullptr);
    if (inputs.wanted(1)) {
      const Array rows = as_matrix(call[0], row_axes);
      // Column-major weights are mostly a view of an [out, in] parameter, whose update wants the same layout. They are
      // kept, and so their layout is known, only for the input's gradient. Small ones on many rows gain nothing.
      const bool is_turned = !packed && inputs.wanted(0) && in_axes == 1 && call[1].rank() == 2 &&
                             !kernels::is_contiguous(call[1]) && kernels::is_contiguous(kernels::transpose(call[1]));
      is_turned ? add_transposed_product(inputs, 1, kernels::transpose(g), rows)
                : add_product(inputs, 1, kernels::transpose(rows), g);
    }
    if (inputs.wanted(2)) inputs.add(2, kernels::reshape(kernels::sum(g, {0}), inputs.shape(2)));
  };
  const std::string summed(in_axes, 'K');
  const std::string made(out.rank(), 'N');
  return dispatch({.name = "linear",
                   .shape = leading + out,
                   .dtype = x.dtype(),
                   .forward = forward,
                   .rule = rule,
                   .fused = fused,
                   .reads = reads::factors,
                   .tiling = {.axes = summed + ',' + summed + made + ',' + made + "->" + made,
                              .summed_length = x.shape().from(-in_axes).elements()}},
                  {x, weights, bias});
}

Tensor matmul(const Input& input, Tensor b) {
  Tensor a = input;
  detail::require_one_float_type("matmul", {&a, &b});
  require(a.rank() > 0 && b.rank() > 0 && a.shape()[-1] == b.shape()[b.rank() == 1 ? 0 : -2],
          "matmul: shapes {} and {} do not fit [..., m, k] and [..., k, n]", a.shape(), b.shape());
  if (b.rank() <= 2) return linear(a, b);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  broadcast_shapes("matmul", a.shape().before(-2), b.shape().before(-2));
  return einsum("...mk,...kn->...mn", a, b);
}

}  // namespace pairgrad
