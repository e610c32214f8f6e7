#include "shapes.hpp"

#include "../autodiff/context.hpp"
#include "../autodiff/operation.hpp"
#include "../kernels/reduce.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

Shape without(const Shape& shape, int axis) { return shape.before(axis) + shape.from(axis + 1); }

// `axes` is a function, since writing them out would cost more than the view of a constant does.
template <class MakeAxes, class Forward, class Backward>
Tensor view(const char* name, MakeAxes axes, const Tensor& x, const Shape& shape, Forward forward, Backward backward) {
  if (x.trace() == Trace{} && !x.is_deferred() && !context().observer) return forward(x.array(), shape);
  return operate({.name = name,
                  .axes = axes(),
                  .shape = shape,
                  .dtype = x.dtype(),
                  .forward = [=](Call& call) { return forward(call[0], call.shape); },
                  .backward = [=](const Array& grad, const Call& /*call*/,
                                  InputGradients& inputs) { inputs.add(0, backward(grad, inputs)); },
                  .is_view = true},
                 {x});
}

// A view that shows some of the elements of `x`, each once.
template <class Show>
Tensor partial_view(const char* name, const std::string& axes, const Tensor& x, const Shape& shape, Show show) {
  return view(
      name, [&] { return axes; }, x, shape, [=](const Array& whole, const Shape& /*shape*/) { return show(whole); },
      [=](const Array& grad, InputGradients& inputs) {
        Array total = inputs.take_writable(0);
        kernels::copy(kernels::accumulate(show(total), grad), show(total));
        return total;
      });
}

// Two axes go together if as many elements come before each, since a range of one is then a range of the other.
std::string reshape_axes(const Shape& from, const Shape& to) {
  std::string result(to.rank(), 'A');
  std::string input(from.rank(), 'A');
  for (Index i = 0, j = 0, before_i = 1, before_j = 1; i < from.rank() && j < to.rank();) {
    const Index size_i = from[static_cast<int>(i)];
    const Index size_j = to[static_cast<int>(j)];
    if (before_i == before_j && size_i > 1 && size_j > 1) input[i] = result[j] = static_cast<char>('a' + i);
    if (size_i == 1 || (size_j != 1 && before_i <= before_j)) {
      before_i *= size_i;
      ++i;
    } else {
      before_j *= size_j;
      ++j;
    }
  }
  return input + "->" + result;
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
  return view(
      "reshape", [&] { return reshape_axes(x.shape(), sizes); }, x, sizes, kernels::reshape,
      [](const Array& grad, InputGradients& inputs) { return kernels::reshape(grad, inputs.shape(0)); });
}

Tensor transpose(const Tensor& x, Axis first, Axis second) {
  first = checked_axis("transpose", x.shape(), first);
  second = checked_axis("transpose", x.shape(), second);
  Shape shape = x.shape();
  std::swap(shape[first], shape[second]);
  const auto axes = [&] {
    std::string result = letters(x.rank());
    std::swap(result[first], result[second]);
    return letters(x.rank()) + "->" + result;
  };
  const auto swapped = [=](const Array& values, auto& /*unused*/) { return kernels::transpose(values, first, second); };
  return view("transpose", axes, x, shape, swapped, swapped);
}

Tensor permute(const Tensor& x, const Axes& order) {
  Axes axes;
  for (const Index axis : order) axes.push_back(checked_axis("permute", x.shape(), axis));
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(std::count(axes.begin(), axes.end(), axis) == 1, "permute: {} must name each axis of {} once", order,
            x.shape());
  }
  if (std::is_sorted(axes.begin(), axes.end())) return x;
  Shape shape;
  std::string labels = letters(x.rank()) + "->";
  for (const Index axis : axes) {
    shape.push_back(x.shape()[static_cast<int>(axis)]);
    labels += labels[axis];
  }
  return view(
      "permute", [&] { return labels; }, x, shape,
      [=](const Array& part, const Shape& /*shape*/) { return kernels::permute(part, axes); },
      [=](const Array& grad, InputGradients& /*inputs*/) { return kernels::permute(grad, kernels::inverse(axes)); });
}

Tensor unsqueeze(const Tensor& x, Axis axis) {
  require(axis >= -x.rank() - 1 && axis <= x.rank(), "unsqueeze: shape {} cannot get an axis {}", x.shape(), axis);
  if (axis < 0) axis = axis + x.rank() + 1;
  return reshape(x, x.shape().before(axis) + Shape{1} + x.shape().from(axis));
}

Tensor squeeze(const Tensor& x, Axis axis) {
  axis = checked_axis("squeeze", x.shape(), axis);
  require(x.shape()[axis] == 1, "squeeze: axis {} of {} does not have size 1", axis, x.shape());
  return reshape(x, without(x.shape(), axis));
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  shape.elements();
  require(broadcasts_to(x.shape(), shape), "broadcast_to: {} does not broadcast to {}", x.shape(), shape);
  return view(
      "broadcast_to", [] { return element_wise; }, x, shape, kernels::broadcast,
      [](const Array& grad, InputGradients& inputs) { return kernels::sum_to(grad, inputs.shape(0)); });
}

Tensor slice(const Tensor& x, Axis axis, Count start, std::optional<Count> stop, Count step) {
  axis = checked_axis("slice", x.shape(), axis);
  const Index size = x.shape()[axis];
  const auto from_front = [size](Index position) { return position < 0 ? position + size : position; };
  const Index first = from_front(start);
  const Index end = from_front(stop.value_or(size));
  require(0 <= first && first <= end && end <= size, "slice: {} to {} is not a range within axis {} of {}", start,
          stop.value_or(size), axis, x.shape());
  require(step > 0, "slice: the step must be positive, but is {}", step);
  Shape shape = x.shape();
  const Index count = shape[axis] = divide_up(end - first, step);
  if (count == size) return x;
  return partial_view("slice", whole_along(axis, x.rank()), x, shape,
                      [=](const Array& whole) { return kernels::slice(whole, axis, first, count, step); });
}

Tensor select(const Tensor& x, Axis axis, Count position) {
  const Index size = x.shape()[checked_axis("select", x.shape(), axis)];
  require(position >= -size && position < size, "select: position {} is outside axis {} of {}", position, axis,
          x.shape());
  const Index first = (position + size) % size;
  return squeeze(slice(x, axis, first, first + 1), axis);
}

Tensor diagonal(const Tensor& x, Axis first, Axis second) {
  first = checked_axis("diagonal", x.shape(), first);
  second = checked_axis("diagonal", x.shape(), second);
  require(first != second && x.shape()[first] == x.shape()[second],
          "diagonal: axes {} and {} of {} must be two axes of one size", first, second, x.shape());
  std::string input = letters(x.rank());
  input[first] = input[second] = 'A';
  return partial_view(
      "diagonal", input + "->" + std::string(input).erase(second, 1), x, without(x.shape(), second), [=](Array whole) {
        whole.strides[first] += whole.strides[second];
        return Array{whole.memory, without(whole.shape, second), without(whole.strides, second), whole.dtype};
      });
}

Tensor contiguous(const Tensor& x) { return detail::arranged(x, in_sequence(x.rank())); }

Tensor detail::arranged(const Tensor& x, const Axes& order) {
  const auto is_arranged = [order](const Array& values) {
    return kernels::is_contiguous(kernels::permute(values, order));
  };
  if (!x.is_deferred() && is_arranged(x)) return x;
  const auto forward = [=](Call& call) {
    if (!call.into.defined() && is_arranged(call[0])) return call[0];
    Array result = call.into.defined() ? call.into : kernels::empty_in_order(call.shape, call[0].dtype, order);
    kernels::copy(call[0], result);
    return result;
  };
  const auto backward = [](const Array& grad, const Call& /*call*/, InputGradients& inputs) { inputs.add(0, grad); };
  return operate({.name = "contiguous",
                  .axes = element_wise,
                  .shape = x.shape(),
                  .dtype = x.dtype(),
                  .forward = forward,
                  .backward = backward,
                  .order = order},
                 {x});
}

}  // namespace pairgrad
