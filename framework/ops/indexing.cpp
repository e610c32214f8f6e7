#include "indexing.hpp"

#include "../kernels/indexing.hpp"
#include "arithmetic.hpp"
#include "creation.hpp"
#include "definition.hpp"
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

// Picking elements from a table, and adding values into a table of zeros at the same places, are each other's gradient.
// `Picking` has the two kernels, and the axes of the table, of the indices and of the values.
template <class Picking>
Tensor scattered(const Picking& how, const Tensor& values, const Tensor& indices, const Shape& table);

template <class Picking>
Tensor taken(const Picking& how, const Tensor& table, const Tensor& indices, const Shape& shape) {
  const auto rule = [how](const Tensor& g, const Call& call, InputGradients& inputs) {
    inputs.add(0, scattered(how, g, call.inputs[1], inputs.shape(0)));
  };
  return dispatch({.name = how.name,
                   .shape = shape,
                   .dtype = table.dtype(),
                   .forward = [how](Call& call) { return kernels::reshape(how.take(call[0], call[1]), call.shape); },
                   .rule = rule,
                   .reads = reads::inputs(1),
                   .tiling = {how.table_axes + ',' + how.index_axes + "->" + how.value_axes}},
                  {table, indices});
}

template <class Picking>
Tensor scattered(const Picking& how, const Tensor& values, const Tensor& indices, const Shape& table) {
  const auto forward = [how](Call& call) {
    return kernels::reshape(how.scatter(call[0], call[1], call.shape), call.shape);
  };
  const auto rule = [how](const Tensor& g, const Call& call, InputGradients& inputs) {
    inputs.add(0, taken(how, g, call.inputs[1], inputs.shape(0)));
  };
  return dispatch({.name = how.name,
                   .shape = table,
                   .dtype = values.dtype(),
                   .forward = forward,
                   .rule = rule,
                   .reads = reads::inputs(1),
                   .tiling = {how.value_axes + ',' + how.index_axes + "->" + how.table_axes}},
                  {values, indices});
}

// Each index picks a whole slice.
struct Slices {
  const char* name;
  int axis;
  std::string table_axes, index_axes, value_axes;

  Array take(const Array& table, const Array& indices) const {
    return kernels::gather(in_three_axes(table, table.shape, table.shape[axis]), kernels::contiguous(indices));
  }
  Array scatter(const Array& values, const Array& indices, const Shape& table) const {
    return kernels::scatter_add(in_three_axes(values, table, indices.size()), kernels::contiguous(indices),
                                table[axis]);
  }
  Array in_three_axes(const Array& x, const Shape& table, Index middle) const {
    return kernels::reshape(kernels::contiguous(x),
                            {table.before(axis).elements(), middle, table.from(axis + 1).elements()});
  }
};

// Each index picks one element. Along the other axes the indices either broadcast, or cover a corner of the table.
struct SingleElements {
  const char* name;
  int axis;
  bool broadcasts;
  std::string table_axes, index_axes = table_axes, value_axes = table_axes;

  Array take(const Array& table, const Array& indices) const {
    return kernels::gather(as_list(table), positions(table.shape, indices));
  }
  Array scatter(const Array& values, const Array& indices, const Shape& table) const {
    return kernels::scatter_add(as_list(values), positions(table, indices), table.elements());
  }
  Array positions(const Shape& table, const Array& indices) const {
    return flat_positions(table, indices, axis, broadcasts ? table : indices.shape);
  }
};

}  // namespace

Tensor gather(const Tensor& x, const Tensor& indices, Axis axis) {
  axis = checked_axis("gather", x.shape(), axis);
  kernels::check_indices("gather", indices, x.shape()[axis]);
  const Shape shape = x.shape().before(axis) + indices.shape() + x.shape().from(axis + 1);
  // Each tile of the indices makes a gradient for all of x, so they are cut only if x is small.
  std::string result = detail::letters(shape.rank());
  const std::string picked = x.size() <= 32768 ? result.substr(axis, indices.rank()) : std::string(indices.rank(), 'I');
  result.replace(axis, indices.rank(), picked);
  const std::string table = std::string(result).replace(axis, indices.rank(), "N");
  return taken(Slices{"gather", axis, table, picked, result}, x, indices, shape);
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
  return taken(SingleElements{"take_along_dim", axis, true, detail::letters(x.rank()).replace(axis, 1, "A")}, x,
               indices, broadcast_shapes("take_along_dim", shape, indices.shape()));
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
  std::string axes = detail::letters(x.rank());
  for (int i = 0; i < x.rank(); ++i) axes[i] = i == axis || source.shape()[i] != x.shape()[i] ? 'A' : axes[i];
  return x + scattered(SingleElements{"scatter_add", axis, false, axes}, added, indices, x.shape());
}

Tensor flip(const Tensor& x, const Over& over) {
  Tensor result = detail::unchanged(x);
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
