#include "pairgrad/framework/ops/indexing.hpp"

#include "pairgrad/framework/kernels/indexing.hpp"
#include "pairgrad/framework/operation.hpp"
#include "pairgrad/framework/ops/arithmetic.hpp"
#include "pairgrad/framework/ops/creation.hpp"
#include "pairgrad/framework/ops/shapes.hpp"

namespace pairgrad {
namespace {

Tensor column_less_row(std::string_view name, const Tensor& x) {
  require(x.rank() >= 2, "{}: shape {} needs at least two axes", name, x.shape());
  return arange(x.shape()[-1]) - unsqueeze(arange(x.shape()[-2]), 1);
}

}  // namespace

Tensor gather(const Tensor& x, const Tensor& indices, Axis axis) {
  axis = checked_axis("gather", x.shape(), axis);
  kernels::check_indices("gather", indices, x.shape()[axis]);
  const Shape shape = x.shape().before(axis) + indices.shape() + x.shape().from(axis + 1);
  // Each tile of the indices makes a gradient for all of x, so they are cut only if x is small.
  std::string result = letters(shape.rank());
  const std::string picked = x.size() <= 32768 ? result.substr(axis, indices.rank()) : std::string(indices.rank(), 'I');
  result.replace(axis, indices.rank(), picked);
  const std::string table = std::string(result).replace(axis, indices.rank(), "N");

  const auto in_three_axes = [axis](const kernels::Array& values, const Shape& of_x, Index middle) {
    return kernels::reshape(kernels::contiguous(values),
                            {of_x.before(axis).elements(), middle, of_x.from(axis + 1).elements()});
  };
  const auto forward = [=](Call& call) {
    const kernels::Array rows = in_three_axes(call[0], call[0].shape, call[0].shape[axis]);
    return kernels::reshape(kernels::gather(rows, kernels::contiguous(call[1])), call.shape);
  };
  const auto backward = [=](const kernels::Array& grad, const Call& call, InputGradients& inputs) {
    const Shape& of_x = inputs.shape(0);
    const kernels::Array rows = in_three_axes(grad, of_x, call[1].size());
    inputs.add(0, kernels::reshape(kernels::scatter_add(rows, kernels::contiguous(call[1]), of_x[axis]), of_x));
  };
  return operate({"gather", table + ',' + picked + "->" + result, shape, x.dtype(), forward, {0b10}, backward},
                 {x, indices});
}

Tensor one_hot(const Tensor& indices, Count classes, DType dtype) {
  require(classes > 0, "one_hot: there must be at least one class, not {}", classes);
  kernels::check_indices("one_hot", indices, classes);
  return cast(unsqueeze(indices, -1) == arange(classes), dtype);
}

Tensor triu(const Tensor& x, Count diagonal) { return where(column_less_row("triu", x) >= Index{diagonal}, x, false); }

Tensor tril(const Tensor& x, Count diagonal) { return where(column_less_row("tril", x) <= Index{diagonal}, x, false); }

}  // namespace pairgrad
