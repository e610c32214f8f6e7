#include "shapes.hpp"

#include "../autodiff/recording.hpp"
#include "../autodiff/scheduler.hpp"
#include "definition.hpp"
#include "reductions.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

Shape without(const Shape& shape, int axis) { return shape.before(axis) + shape.from(axis + 1); }

// An operation whose result shares the memory of `x`. `undo` brings the result's gradient back to the shape of `x`.
// `axes` is a function, since writing them out would cost more than the view of a constant does.
template <class MakeAxes, class Forward, class Undo>
Tensor view(const char* name, MakeAxes axes, const Tensor& x, const Shape& shape, const Forward& forward,
            const Undo& undo, const Operation::FusedRule& fused = {}) {
  if (x.is_constant() && !x.is_deferred() && !context().observer) {
    Recording::current()->note_use(x);
    return forward(x.array(), shape);
  }
  const auto rule = [=](const Tensor& g, const Call& /*call*/, InputGradients& inputs) {
    inputs.add(0, undo(g, inputs.shape(0)));
  };
  return dispatch({.name = name,
                   .shape = shape,
                   .dtype = x.dtype(),
                   .forward = [=](Call& call) { return forward(call[0], call.shape); },
                   .rule = rule,
                   .fused = fused,
                   .reads = reads::nothing,
                   .tiling = {.axes = axes(), .is_view = true}},
                  {x});
}

// Some of the elements of a tensor, each once. Showing them, and putting them back among zeros, are each other's
// gradient.
struct Part {
  const char* name;
  std::string whole_axes, part_axes;
  std::function<Array(const Array& whole)> show;

  Tensor of(const Tensor& whole, const Shape& shape) const {
    // Many slices of one tensor add onto one gradient, where the plain rule would make a whole tensor for each.
    const auto fused = [show = show](const Array& g, const Call& /*call*/, InputGradients& inputs) {
      const bool is_first = !inputs.has_terms(0);
      Array total = inputs.take_writable(0);
      is_first ? kernels::copy(g, show(total)) : kernels::add_to_part(show(total), g);
      inputs.add(0, std::move(total));
    };
    return view(
        name, [&] { return whole_axes + "->" + part_axes; }, whole, shape,
        [show = show](const Array& x, const Shape& /*shape*/) { return show(x); },
        [*this](const Tensor& g, const Shape& of_whole) { return among_zeros(g, of_whole); }, fused);
  }

  Tensor among_zeros(const Tensor& part, const Shape& shape) const {
    const auto forward = [show = show](Call& call) {
      Array whole = kernels::zeros(call.shape, call[0].dtype);
      kernels::copy(call[0], show(whole));
      return whole;
    };
    const auto rule = [*this](const Tensor& g, const Call& /*call*/, InputGradients& inputs) {
      inputs.add(0, of(g, inputs.shape(0)));
    };
    return dispatch({.name = "pad",
                     .shape = shape,
                     .dtype = part.dtype(),
                     .forward = forward,
                     .rule = rule,
                     .reads = reads::nothing,
                     .tiling = {part_axes + "->" + whole_axes}},
                    {part});
  }
};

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
  if (sizes == x.shape()) return detail::unchanged(x);
  return view(
      "reshape", [&] { return reshape_axes(x.shape(), sizes); }, x, sizes, kernels::reshape, reshape);
}

Tensor flatten(const Tensor& x, Axis first, Axis last) {
  const Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
  const int start = checked_axis("flatten", shape, first);
  const int end = checked_axis("flatten", shape, last) + 1;
  require(start < end, "flatten: axis {} of {} comes after axis {}", first, shape, last);
  return reshape(x, shape.before(start) + Shape{shape.before(end).from(start).elements()} + shape.from(end));
}

Tensor transpose(const Tensor& x, Axis first, Axis second) {
  first = checked_axis("transpose", x.shape(), first);
  second = checked_axis("transpose", x.shape(), second);
  Shape shape = x.shape();
  std::swap(shape[first], shape[second]);
  const auto axes = [&] {
    std::string result = detail::letters(x.rank());
    std::swap(result[first], result[second]);
    return detail::letters(x.rank()) + "->" + result;
  };
  return view(
      "transpose", axes, x, shape,
      [=](const Array& part, const Shape& /*shape*/) { return kernels::transpose(part, first, second); },
      [=](const Tensor& g, const Shape& /*shape*/) { return transpose(g, first, second); });
}

Tensor permute(const Tensor& x, const Axes& order) {
  Axes axes;
  for (const Index axis : order) axes.push_back(checked_axis("permute", x.shape(), axis));
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(std::count(axes.begin(), axes.end(), axis) == 1, "permute: {} must name each axis of {} once", order,
            x.shape());
  }
  if (std::is_sorted(axes.begin(), axes.end())) return detail::unchanged(x);
  Shape shape;
  std::string labels = detail::letters(x.rank()) + "->";
  for (const Index axis : axes) {
    shape.push_back(x.shape()[static_cast<int>(axis)]);
    labels += labels[axis];
  }
  return view(
      "permute", [&] { return labels; }, x, shape,
      [=](const Array& part, const Shape& /*shape*/) { return kernels::permute(part, axes); },
      [=](const Tensor& g, const Shape& /*shape*/) { return permute(g, kernels::inverse(axes)); });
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
  if (x.shape() == shape) return detail::unchanged(x);
  shape.elements();
  require(broadcasts_to(x.shape(), shape), "broadcast_to: {} does not broadcast to {}", x.shape(), shape);
  return view(
      "broadcast_to", [] { return element_wise; }, x, shape, kernels::broadcast, sum_to);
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
  if (count == size) return detail::unchanged(x);
  const std::string axes = detail::letters_keeping_whole(axis, x.rank());
  const auto show = [=](const Array& whole) { return kernels::slice(whole, axis, first, count, step); };
  return Part{"slice", axes, axes, show}.of(x, shape);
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
  std::string input = detail::letters(x.rank());
  input[first] = input[second] = 'A';
  const auto show = [=](Array whole) {
    whole.strides[first] += whole.strides[second];
    return Array{whole.memory, without(whole.shape, second), without(whole.strides, second), whole.dtype};
  };
  return Part{"diagonal", input, std::string(input).erase(second, 1), show}.of(x, without(x.shape(), second));
}

Tensor contiguous(const Tensor& x) { return detail::arranged(x, in_sequence(x.rank())); }

Tensor detail::arranged(const Tensor& x, const Axes& order) {
  const auto is_arranged = [order](const Array& values) {
    return kernels::is_contiguous(kernels::permute(values, order));
  };
  if (!waits_here(x) && is_arranged(x)) return unchanged(x);
  const auto forward = [=](Call& call) {
    if (!call.into.defined() && is_arranged(call[0])) return call[0];
    Array result = call.into.defined() ? call.into : kernels::empty_in_order(call.shape, call[0].dtype, order);
    kernels::copy(call[0], result);
    return result;
  };
  return dispatch({.name = "contiguous",
                   .shape = x.shape(),
                   .dtype = x.dtype(),
                   .forward = forward,
                   .rule = [](const Tensor& g, const Call& /*call*/, InputGradients& inputs) { inputs.add(0, g); },
                   .reads = reads::nothing,
                   .tiling = {.axes = element_wise, .order = order}},
                  {x});
}

}  // namespace pairgrad
