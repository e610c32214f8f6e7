#include "indexing.hpp"

#include "../kernels/indexing.hpp"
#include "arithmetic.hpp"
#include "creation.hpp"
#include "definition.hpp"
#include "joining.hpp"
#include "shapes.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

Tensor column_less_row(std::string_view name, const Tensor& x) {
  require(x.rank() >= 2, "{}: shape {} needs at least two axes", name, x.shape());
  return arange(x.shape()[-1]) - unsqueeze(arange(x.shape()[-2]), 1);
}

// Picking entries from a table, and adding values into a table of zeros at the same places, are each other's gradient.
struct Picking {
  const char* name;
  int axis;
  bool picks_slices;  // Each index then picks a whole slice, and not one element.
  std::string table_axes, index_axes = table_axes, value_axes = table_axes;

  Tensor take(const Tensor& table, const Tensor& indices, const Shape& shape) const {
    const auto forward = [*this](Call& call) {
      const Array entries = kernels::reshape(call[0], as_table(call[0].shape));
      return kernels::reshape(kernels::take(entries, as_indices(call[1]), along()), call.shape);
    };
    const auto rule = [*this](const Tensor& g, const Call& call, InputGradients& inputs) {
      inputs.add(0, scatter(g, call.inputs[1], inputs.shape(0)));
    };
    return dispatch({.name = name,
                     .shape = shape,
                     .dtype = table.dtype(),
                     .forward = forward,
                     .rule = rule,
                     .reads = reads::inputs(1),
                     .tiling = {table_axes + ',' + index_axes + "->" + value_axes}},
                    {table, indices});
  }

  // The values are added to `start` in place of zeros, if that is given.
  Tensor scatter(const Tensor& values, const Tensor& indices, const Shape& table, const Tensor& start = {}) const {
    const auto forward = [*this](Call& call) {
      const Shape entries = as_table(call.shape);
      const Array terms = picks_slices ? kernels::reshape(call[0], {entries[0], call[1].size(), entries[2]}) : call[0];
      return kernels::reshape(
          kernels::scatter(terms, as_indices(call[1]), along(), entries, call.inputs[2].array_if_defined()),
          call.shape);
    };
    const auto rule = [*this](const Tensor& g, const Call& call, InputGradients& inputs) {
      if (inputs.wanted(0)) inputs.add(0, take(g, call.inputs[1], inputs.shape(0)));
      inputs.add(2, g);
    };
    return dispatch({.name = name,
                     .shape = table,
                     .dtype = values.dtype(),
                     .forward = forward,
                     .rule = rule,
                     .reads = reads::inputs(1),
                     .tiling = {value_axes + ',' + index_axes + ',' + table_axes + "->" + table_axes}},
                    {values, indices, start});
  }

  // To the kernels, slices are the elements of [outer, count, inner] under indices that broadcast from [1, n, 1].
  Shape as_table(const Shape& shape) const {
    return picks_slices ? Shape{shape.before(axis).elements(), shape[axis], shape.from(axis + 1).elements()} : shape;
  }
  Array as_indices(const Array& indices) const {
    return picks_slices ? kernels::reshape(indices, {1, indices.size(), 1}) : indices;
  }
  int along() const { return picks_slices ? 1 : axis; }
};

Tensor flipped(const Tensor& x, const Axes& axes) {
  std::string labels = detail::letters(x.rank());
  for (const Index axis : axes) labels[axis] = 'A';
  const auto rule = [axes](const Tensor& g, const Call& /*call*/, InputGradients& inputs) {
    inputs.add(0, flipped(g, axes));
  };
  return dispatch({.name = "flip",
                   .shape = x.shape(),
                   .dtype = x.dtype(),
                   .forward = [axes](Call& call) { return kernels::flip(call[0], axes); },
                   .rule = rule,
                   .reads = reads::nothing,
                   .tiling = {labels + "->" + labels}},
                  {x});
}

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
  return Picking{"gather", axis, true, table, picked, result}.take(x, indices, shape);
}

Tensor subscript(const Tensor& x, Count position) { return select(x, 0, position); }

Tensor subscript(const Tensor& x, const Tensor& indices) {
  const Index size = x.shape()[checked_axis("x[indices]", x.shape(), 0)];
  if (indices.dtype() != DType::boolean)
    return gather(x, where(indices < 0 && indices >= -size, indices + size, indices));
  require(indices.rank() <= x.rank() && x.shape().before(indices.rank()) == indices.shape(),
          "x[mask]: the mask {} must match the first axes of {}", indices.shape(), x.shape());
  std::vector<Index> kept;
  for (Index i = 0; const bool is_kept : indices.to_vector<bool>()) {
    if (is_kept) kept.push_back(i);
    ++i;
  }
  return gather(reshape(x, Shape{indices.size()} + x.shape().from(indices.rank())), tensor(kept));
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
  const Picking picking{"take_along_dim", axis, false, detail::letters_keeping_whole(axis, x.rank())};
  return picking.take(x, indices, broadcast_shapes("take_along_dim", shape, indices.shape()));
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
  Shape corner = source.shape();  // The part of `x` that the source reaches
  corner[axis] = x.shape()[axis];
  const Picking picking{"scatter_add", axis, false, detail::letters_keeping_whole(axis, x.rank())};
  if (corner == x.shape()) return picking.scatter(added, indices, corner, detail::as_type(x, added.dtype()));
  Tensor sums = picking.scatter(added, indices, corner);
  for (int i = 0; i < x.rank(); ++i) {
    if (corner[i] < x.shape()[i]) sums = pad(sums, i, 0, x.shape()[i] - corner[i]);
  }
  return x + sums;
}

Tensor flip(const Tensor& x, const Over& over) {
  Axes axes;
  for (const Index given : over.axes.value_or(in_sequence(x.rank()))) {
    const int axis = checked_axis("flip", x.shape(), given);
    require(std::count(axes.begin(), axes.end(), axis) == 0, "flip: axis {} of {} is named twice", axis, x.shape());
    axes.push_back(axis);
  }
  return flipped(x, axes);
}

Tensor one_hot(const Tensor& indices, Count classes, DType dtype) {
  require(classes > 0, "one_hot: there must be at least one class, not {}", classes);
  kernels::check_indices("one_hot", indices, classes);
  return cast(unsqueeze(indices, -1) == arange(classes), dtype);
}

Tensor triu(const Tensor& x, Count diagonal) { return where(column_less_row("triu", x) >= Index{diagonal}, x, false); }

Tensor tril(const Tensor& x, Count diagonal) { return where(column_less_row("tril", x) <= Index{diagonal}, x, false); }

}  // namespace pairgrad
