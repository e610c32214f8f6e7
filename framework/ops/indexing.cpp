#include "pairgrad/framework/ops/indexing.hpp"

#include "pairgrad/framework/kernels/indexing.hpp"
#include "pairgrad/framework/ops/arithmetic.hpp"
#include "pairgrad/framework/ops/creation.hpp"
#include "pairgrad/framework/ops/shapes.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {
namespace {

Tensor column_less_row(std::string_view name, const Tensor& x) {
  require(x.rank() >= 2, "{}: shape {} needs at least two axes", name, x.shape());
  return arange(x.shape()[-1]) - unsqueeze(arange(x.shape()[-2]), 1);
}

}  // namespace

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  axis = checked_axis("gather", x.shape(), axis);
  const Shape outer = x.shape().before(axis);
  const Shape inner = x.shape().from(axis + 1);
  const kernels::Array picks = kernels::checked_indices("gather", indices, x.shape()[axis]);
  const auto in_three_axes = [outer, inner](const Tensor& whole, Index middle) {
    return kernels::reshape(kernels::contiguous(whole), {outer.elements(), middle, inner.elements()});
  };
  const kernels::Array picked = kernels::gather(in_three_axes(x, x.shape()[axis]), picks);
  return record(
      "gather", kernels::reshape(picked, outer + indices.shape() + inner), {x},
      [=, shape = x.shape()](const Tensor& grad, auto& inputs) {
        inputs.add(
            0, kernels::reshape(kernels::scatter_add(in_three_axes(grad, picks.size()), picks, shape[axis]), shape));
      });
}

Tensor one_hot(const Tensor& indices, Index classes, DType dtype) {
  require(classes > 0, "one_hot: there must be at least one class, not {}", classes);
  return cast(unsqueeze(kernels::checked_indices("one_hot", indices, classes), -1) == arange(classes), dtype);
}

Tensor triu(const Tensor& x, Index diagonal) { return where(column_less_row("triu", x) >= diagonal, x, false); }

Tensor tril(const Tensor& x, Index diagonal) { return where(column_less_row("tril", x) <= diagonal, x, false); }

}  // namespace pairgrad
