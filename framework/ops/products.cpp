#include "pairgrad/framework/ops/products.hpp"

#include "pairgrad/framework/kernels/matmul.hpp"
#include "pairgrad/framework/kernels/reduce.hpp"
#include "pairgrad/framework/ops/shapes.hpp"
#include "pairgrad/framework/ops/types.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {
namespace {

using kernels::Array;
using kernels::as_matrices;

Array reshaped_if_given(const Array& x, const Shape& shape) { return x.defined() ? kernels::reshape(x, shape) : x; }

// Adds the product a b onto an input's gradient, in place if possible.
void add_product(InputGradients& inputs, std::size_t input, const Shape& shape, const Array& a, const Array& b) {
  if (!inputs.wanted(input)) return;
  Array so_far = reshaped_if_given(inputs.take(input), {a.shape[0], b.shape[1]});
  inputs.add(input, kernels::reshape(kernels::matmul(a, b, std::move(so_far)), shape));
}

// a b, laid out as `like` is, so that a gradient goes back through the views that made `like` without a copy.
Array product_in_order_of(const Array& like, const Array& a, const Array& b) {
  if (!kernels::is_column_major(like)) return kernels::matmul(a, b);
  return kernels::transpose(kernels::matmul(kernels::transpose(b), kernels::transpose(a)));
}

}  // namespace

Tensor linear(Tensor x, Tensor weights, Tensor bias, int in_axes) {
  detail::require_one_float_type("linear", {&x, &weights, &bias});
  require(in_axes > 0 && in_axes <= std::min(x.rank(), weights.rank()) &&
              x.shape().from(-in_axes) == weights.shape().before(in_axes),
          "linear: the last {} of the input's sizes {} must equal the first of the weights' {}", in_axes, x.shape(),
          weights.shape());
  const Shape leading = x.shape().before(-in_axes);
  const Shape out = weights.shape().from(in_axes);
  if (bias.defined()) require(bias.shape() == out, "linear: the bias is {}, but must be {}", bias.shape(), out);

  const Index depth = x.shape().from(-in_axes).elements();
  const Array rows = as_matrices(kernels::reshape(x, {leading.elements(), depth}));
  const Array matrix = as_matrices(kernels::reshape(weights, {depth, out.elements()}));
  const Array y = kernels::matmul(rows, matrix, reshaped_if_given(bias.array_if_defined(), {out.elements()}));
  return record("linear", kernels::reshape(y, leading + out), {x, weights, bias},
                [rows, matrix, out, shapes = std::array{x.shape(), weights.shape()}](const Tensor& grad, auto& inputs) {
                  const Array g = as_matrices(kernels::reshape(grad, {rows.shape[0], matrix.shape[1]}));
                  add_product(inputs, 0, shapes[0], g, kernels::transpose(matrix));
                  add_product(inputs, 1, shapes[1], kernels::transpose(rows), g);
                  if (inputs.wanted(2)) inputs.add(2, kernels::reshape(kernels::sum(g, {0}), out));
                });
}

Tensor matmul(Tensor a, Tensor b) {
  detail::require_one_float_type("matmul", {&a, &b});
  require(a.rank() > 0 && b.rank() > 0 && a.shape()[-1] == b.shape()[b.rank() == 1 ? 0 : -2],
          "matmul: shapes {} and {} do not fit [..., m, k] and [..., k, n]", a.shape(), b.shape());
  if (b.rank() <= 2) return linear(a, b);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  return detail::matrix_product("matmul", a, b);
}

Tensor detail::matrix_product(std::string_view name, const Tensor& a, const Tensor& b) {
  const Array left = as_matrices(a);
  const Array right = as_matrices(b);
  return record(name, kernels::matmul(left, right), {a, b}, [left, right](const Tensor& grad, auto& inputs) {
    const Array g = as_matrices(grad);
    if (inputs.wanted(0))
      inputs.add(0, kernels::sum_to(product_in_order_of(left, g, kernels::transpose(right)), left.shape));
    if (inputs.wanted(1))
      inputs.add(1, kernels::sum_to(product_in_order_of(right, kernels::transpose(left), g), right.shape));
  });
}

}  // namespace pairgrad
