#include "pairgrad/framework/ops/shapes.hpp"

#include "pairgrad/framework/kernels/reduce.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

Shape without(const Shape& shape, int axis) { return shape.before(axis) + shape.from(axis + 1); }

// An operation that shows some of the elements of `x`, each once.
template <class View>
Tensor partial_view(std::string_view name, const Tensor& x, View view) {
  return record(name, view(x), {x}, [view, shape = x.shape()](const Tensor& grad, auto& inputs) {
    Array total = kernels::zeros(shape, grad.dtype());
    kernels::copy(grad, view(total));
    inputs.add(0, std::move(total));
  });
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  Shape sizes = shape;
  if (const int open = static_cast<int>(std::find(shape.begin(), shape.end(), -1) - shape.begin());
      open < shape.rank()) {
    const Shape given = without(shape, open);
    require(std::all_of(given.begin(), given.end(), [](Index size) { return size > 0; }),
            "reshape: the -1 in {} cannot be worked out unless the other sizes are positive", shape);
    sizes[open] = x.size() / given.elements();
  }
  require(sizes.elements() == x.size(), "reshape: the {} elements of {} do not fill {}", x.size(), x.shape(), shape);
  if (sizes == x.shape()) return x;
  return record("reshape", kernels::reshape(x, sizes), {x},
                [from = x.shape()](const Tensor& grad, auto& inputs) { inputs.add(0, kernels::reshape(grad, from)); });
}

Tensor transpose(const Tensor& x, int first, int second) {
  for (const int axis : {first, second}) checked_axis("transpose", x.shape(), axis);
  return record("transpose", kernels::transpose(x, first, second), {x},
                [=](const Tensor& grad, auto& inputs) { inputs.add(0, kernels::transpose(grad, first, second)); });
}

Tensor permute(const Tensor& x, const Axes& order) {
  Axes axes;
  for (const Index axis : order) axes.push_back(checked_axis("permute", x.shape(), axis));
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(std::count(axes.begin(), axes.end(), axis) == 1, "permute: {} must name each axis of {} once", order,
            x.shape());
  }
  if (std::is_sorted(axes.begin(), axes.end())) return x;
  return record("permute", kernels::permute(x, axes), {x}, [axes](const Tensor& grad, auto& inputs) {
    inputs.add(0, kernels::permute(grad, kernels::inverse(axes)));
  });
}

Tensor unsqueeze(const Tensor& x, int axis) {
  require(axis >= -x.rank() - 1 && axis <= x.rank(), "unsqueeze: shape {} cannot get an axis {}", x.shape(), axis);
  if (axis < 0) axis += x.rank() + 1;
  return reshape(x, x.shape().before(axis) + Shape{1} + x.shape().from(axis));
}

Tensor squeeze(const Tensor& x, int axis) {
  axis = checked_axis("squeeze", x.shape(), axis);
  require(x.shape()[axis] == 1, "squeeze: axis {} of {} does not have size 1", axis, x.shape());
  return reshape(x, without(x.shape(), axis));
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  shape.elements();
  require(broadcasts_to(x.shape(), shape), "broadcast_to: {} does not broadcast to {}", x.shape(), shape);
  return record("broadcast_to", kernels::broadcast(x, shape), {x},
                [from = x.shape()](const Tensor& grad, auto& inputs) { inputs.add(0, kernels::sum_to(grad, from)); });
}

Tensor slice(const Tensor& x, int axis, Index start, std::optional<Index> stop, Index step) {
  axis = checked_axis("slice", x.shape(), axis);
  const Index size = x.shape()[axis];
  const Index first = start < 0 ? start + size : start;
  const Index end = stop.value_or(size) < 0 ? stop.value_or(size) + size : stop.value_or(size);
  require(0 <= first && first <= end && end <= size, "slice: {} to {} is not a range within axis {} of {}", start,
          stop.value_or(size), axis, x.shape());
  require(step > 0, "slice: the step must be positive, but is {}", step);
  return partial_view("slice", x, [=](const Array& whole) {
    return kernels::slice(whole, axis, first, divide_up(end - first, step), step);
  });
}

Tensor select(const Tensor& x, int axis, Index position) {
  const Index size = x.shape()[checked_axis("select", x.shape(), axis)];
  require(position >= -size && position < size, "select: position {} is outside axis {} of {}", position, axis,
          x.shape());
  const Index first = (position + size) % size;
  return squeeze(slice(x, axis, first, first + 1), axis);
}

Tensor diagonal(const Tensor& x, int first, int second) {
  first = checked_axis("diagonal", x.shape(), first);
  second = checked_axis("diagonal", x.shape(), second);
  require(first != second && x.shape()[first] == x.shape()[second],
          "diagonal: axes {} and {} of {} must be two axes of one size", first, second, x.shape());
  return partial_view("diagonal", x, [=](Array whole) {
    whole.strides[first] += whole.strides[second];
    return Array{whole.memory, without(whole.shape, second), without(whole.strides, second), whole.dtype};
  });
}

Tensor contiguous(const Tensor& x) {
  if (kernels::is_contiguous(x)) return x;
  return record("contiguous", kernels::contiguous(x), {x},
                [](const Tensor& grad, auto& inputs) { inputs.add(0, grad); });
}

}  // namespace pairgrad
