#include "indexing.hpp"

#include "../autodiff/context.hpp"
#include "../autodiff/operation.hpp"
#include "../kernels/indexing.hpp"
#include "arithmetic.hpp"
#include "creation.hpp"
#include "shapes.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

Tensor column_less_row(std::string_view name, const Tensor& x) {
  require(x.rank() >= 2, "{}: shape {} needs at least two axes", name, x.shape());
  return arange(x.shape()[-1]) - unsqueeze(arange(x.shape()[-2]), 1);
}

// Where the elements that `indices` pick along an axis lie in a row-major tensor of this shape.
Array flat_positions(const Shape& shape, const Array& indices, int axis, const Shape& extent) {
  const AtOnce at_once;
  Tensor others = zeros({}, DType::int64);
  for (int i = 0; i < shape.rank(); ++i) {
    others = unsqueeze(others * shape[i], -1) + arange(i == axis ? 1 : extent[i]);
  }
  return kernels::contiguous(others + Tensor(indices) * shape.from(axis + 1).elements());
}

Array as_list(const Array& x) { return kernels::reshape(kernels::contiguous(x), {1, x.size(), 1}); }

// Each of these two is the other's gradient.
Array taken(const Array& x, const Array& positions) {
  return kernels::reshape(kernels::gather(as_list(x), positions), positions.shape);
}
Array scattered(const Array& values, const Array& positions, const Shape& shape) {
  return kernels::reshape(kernels::scatter_add(as_list(values), positions, shape.elements()), shape);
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

  const auto in_three_axes = [axis](const Array& values, const Shape& of_x, Index middle) {
    return kernels::reshape(kernels::contiguous(values),
                            {of_x.before(axis).elements(), middle, of_x.from(axis + 1).elements()});
  };
  const auto forward = [=](Call& call) {
    const Array rows = in_three_axes(call[0], call[0].shape, call[0].shape[axis]);
    return kernels::reshape(kernels::gather(rows, kernels::contiguous(call[1])), call.shape);
  };
  const auto backward = [=](const Array& grad, const Call& call, InputGradients& inputs) {
    const Shape& of_x = inputs.shape(0);
    const Array rows = in_three_axes(grad, of_x, call[1].size());
    inputs.add(0, kernels::reshape(kernels::scatter_add(rows, kernels::contiguous(call[1]), of_x[axis]), of_x));
  };
  return operate({"gather", table + ',' + picked + "->" + result, shape, x.dtype(), forward, {0b10}, backward},
                 {x, indices});
}

Tensor take_along_dim(const Tensor& x, const Tensor& indices, Axis axis) {
  axis = checked_axis("take_along_dim", x.shape(), axis);
  for (int i = 0; i < x.rank(); ++i) {
    require(indices.rank() == x.rank() &&
                (i == axis || indices.shape()[i] == x.shape()[i] || indices.shape()[i] == 1 || x.shape()[i] == 1),
            "take_along_dim: {} and the indices {} must have one rank, and broadcast except along axis {}", x.shape(),
            indices.shape(), axis);
  }
  kernels::check_indices("take_along_dim", indices, x.shape()[axis]);
  Shape shape = x.shape();
  shape[axis] = 1;
  const auto forward = [axis](Call& call) {
    return taken(call[0], flat_positions(call[0].shape, call[1], axis, call[0].shape));
  };
  const auto backward = [axis](const Array& grad, const Call& call, InputGradients& inputs) {
    const Shape& of_x = inputs.shape(0);
    inputs.add(0, scattered(grad, flat_positions(of_x, call[1], axis, of_x), of_x));
  };
  shape = broadcast_shapes("take_along_dim", shape, indices.shape());
  return operate({"take_along_dim", whole_along(axis, x.rank()), shape, x.dtype(), forward, {0b10}, backward},
                 {x, indices});
}

Tensor scatter_add(const Tensor& x, Axis axis, const Tensor& indices, const Tensor& source) {
  axis = checked_axis("scatter_add", x.shape(), axis);
  require(indices.shape() == source.shape(),
          "scatter_add: the indices {} must have the shape of the source {}; use broadcast_to", indices.shape(),
          source.shape());
  for (int i = 0; i < x.rank(); ++i) {
    require(source.rank() == x.rank() && (i == axis || source.shape()[i] <= x.shape()[i]),
            "scatter_add: except along axis {}, the source {} must fit within {}", axis, source.shape(), x.shape());
  }
  const Tensor added = cast(source, std::max({DType::int64, x.dtype(), source.dtype()}));
  kernels::check_indices("scatter_add", indices, x.shape()[axis]);
  const auto forward = [axis](Call& call) {
    return scattered(call[0], flat_positions(call.shape, call[1], axis, call[1].shape), call.shape);
  };
  const auto backward = [axis](const Array& grad, const Call& call, InputGradients& inputs) {
    inputs.add(0, taken(grad, flat_positions(grad.shape, call[1], axis, call[1].shape)));
  };
  std::string axes = letters(x.rank());
  for (int i = 0; i < x.rank(); ++i) axes[i] = i == axis || source.shape()[i] != x.shape()[i] ? 'A' : axes[i];
  return x + operate({"scatter_add", axes + "->" + axes, x.shape(), added.dtype(), forward, {0b10}, backward},
                     {added, indices});
}

Tensor flip(const Tensor& x, const Over& over) {
  Tensor result = x;
  std::vector<bool> flipped(x.rank());
  for (const Index given : over.axes.value_or(in_sequence(x.rank()))) {
    const int axis = checked_axis("flip", x.shape(), given);
    require(!flipped[axis], "flip: axis {} of {} is named twice", axis, x.shape());
    flipped[axis] = true;
    result = gather(result, arange(x.shape()[axis] - 1, -1, -1), axis);
  }
  return result;
}

Tensor one_hot(const Tensor& indices, Count classes, DType dtype) {
  require(classes > 0, "one_hot: there must be at least one class, not {}", classes);
  kernels::check_indices("one_hot", indices, classes);
  return cast(unsqueeze(indices, -1) == arange(classes), dtype);
}

Tensor triu(const Tensor& x, Count diagonal) { return where(column_less_row("triu", x) >= Index{diagonal}, x, false); }

Tensor tril(const Tensor& x, Count diagonal) { return where(column_less_row("tril", x) <= Index{diagonal}, x, false); }

}  // namespace pairgrad
