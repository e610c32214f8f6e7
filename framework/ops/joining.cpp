#include "joining.hpp"

#include <fmt/ranges.h>

#include <numeric>

#include "creation.hpp"
#include "definition.hpp"
#include "shapes.hpp"
#include "types.hpp"

namespace pairgrad {
namespace {

Shape with_size(Shape shape, int axis, Index size) {
  shape[axis] = size;
  return shape;
}

Index total(const std::vector<Index>& sizes) { return std::accumulate(sizes.begin(), sizes.end(), Index{0}); }

}  // namespace

Tensor concatenate(const std::vector<Tensor>& parts, Axis axis) {
  require(!parts.empty(), "concatenate: there is nothing to join");
  const Shape& first = parts[0].shape();
  axis = checked_axis("concatenate", first, axis);
  std::vector<Index> sizes;
  DType dtype = DType::boolean;
  for (const Tensor& part : parts) {
    require(part.rank() == first.rank() && with_size(part.shape(), axis, first[axis]) == first,
            "concatenate: shapes {} and {} may differ only on axis {}", first, part.shape(), axis);
    sizes.push_back(part.shape()[axis]);
    dtype = std::max(dtype, part.dtype());
  }
  std::vector<Tensor> promoted = parts;
  for (Tensor& part : promoted) part = detail::as_type(part, dtype);
  const auto forward = [axis](Call& call) {
    kernels::Array whole = call.into.defined() ? call.into : kernels::empty(call.shape, call[0].dtype);
    for (Index start = 0; const Tensor& part : call.inputs) {
      kernels::copy(part, kernels::slice(whole, axis, start, part.shape()[axis]));
      start += part.shape()[axis];
    }
    return whole;
  };
  const auto rule = [axis, sizes](const Tensor& g, const Call& /*call*/, InputGradients& inputs) {
    for (Index i = 0, start = 0; i < std::ssize(sizes); start += sizes[i++]) {
      if (inputs.wanted(i)) inputs.add(i, slice(g, axis, start, start + sizes[i]));
    }
  };
  return dispatch({.name = "concatenate",
                   .shape = with_size(first, axis, total(sizes)),
                   .dtype = promoted[0].dtype(),
                   .forward = forward,
                   .rule = rule,
                   .reads = reads::nothing,
                   .tiling = {detail::whole_along(axis, first.rank())}},
                  promoted);
}

Tensor stack(const std::vector<Tensor>& parts, Axis axis) {
  require(!parts.empty(), "stack: there is nothing to join");
  checked_axis("stack", parts[0].shape() + Shape{std::ssize(parts)}, axis);
  std::vector<Tensor> widened;
  for (const Tensor& part : parts) {
    require(part.shape() == parts[0].shape(), "stack: shapes {} and {} differ", parts[0].shape(), part.shape());
    widened.push_back(unsqueeze(part, axis));
  }
  return concatenate(widened, axis);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<Index>& sizes, Axis axis) {
  const Index length = x.shape()[checked_axis("split", x.shape(), axis)];
  const auto fits = [&](Index size) { return size >= 0 && size <= length; };
  if (!std::all_of(sizes.begin(), sizes.end(), fits) || total(sizes) != length) {
    fail("split: sizes {} do not fill axis {} of {}", sizes, axis, x.shape());
  }
  std::vector<Tensor> parts(sizes.size());
  for (Index i = 0, start = 0; i < std::ssize(sizes); start += sizes[i++])
    parts[i] = slice(x, axis, start, start + sizes[i]);
  return parts;
}

std::vector<Tensor> chunk(const Tensor& x, Count count, Axis axis) {
  const Index length = x.shape()[checked_axis("chunk", x.shape(), axis)];
  require(count > 0 && length % count == 0, "chunk: axis {} of {} has no {} equal parts", axis, x.shape(), count);
  return split(x, std::vector<Index>(count, length / count), axis);
}

std::vector<Tensor> unbind(const Tensor& x, Axis axis) {
  std::vector<Tensor> parts(x.shape()[checked_axis("unbind", x.shape(), axis)]);
  for (Index i = 0; i < std::ssize(parts); ++i) parts[i] = select(x, axis, i);
  return parts;
}

Tensor roll(const Tensor& x, const Over& shifts, const Over& axes) {
  if (!axes.axes) return reshape(roll(flatten(x), shifts, 0), x.shape());
  const Shape steps = shifts.axes.value_or(Shape{});
  require(steps.rank() == axes.axes->rank(), "roll: the shifts {} must be one for each of the axes {}", steps,
          *axes.axes);
  Tensor rolled = detail::unchanged(x);
  for (int i = 0; i < steps.rank(); ++i) {
    const int axis = checked_axis("roll", x.shape(), (*axes.axes)[i]);
    const Index back = -(steps[i] % std::max<Index>(1, x.shape()[axis]));
    if (back != 0) rolled = concatenate({slice(rolled, axis, back), slice(rolled, axis, 0, back)}, axis);
  }
  return rolled;
}

Tensor pad(const Tensor& x, Axis axis, Count before, Count after, double value) {
  checked_axis("pad", x.shape(), axis);
  require(before >= 0 && after >= 0, "pad: the widths must not be negative, but are {} and {}", before, after);
  const auto padding = [&](Index size) { return full(with_size(x.shape(), axis, size), value, x.dtype()); };
  return concatenate({padding(before), x, padding(after)}, axis);
}

Padded pad_batch(const std::vector<Tensor>& items, Count axes, double value) {
  require(!items.empty(), "pad_batch: there is nothing to join");
  Shape longest = items[0].shape();
  require(axes > 0 && axes <= longest.rank(), "pad_batch: the axes to pad must be from 1 to the rank of {}, but are {}",
          longest, axes);
  const auto rank = static_cast<int>(axes);
  for (const Tensor& item : items) {
    require(item.rank() == longest.rank() && item.shape().from(rank) == longest.from(rank),
            "pad_batch: shapes {} and {} may differ only on their first {} axes", items[0].shape(), item.shape(), axes);
    for (int axis = 0; axis < rank; ++axis) longest[axis] = std::max(longest[axis], item.shape()[axis]);
  }
  const auto padded = [&](Tensor x, double filler) {
    for (int axis = 0; axis < rank; ++axis) x = pad(x, axis, 0, longest[axis] - x.shape()[axis], filler);
    return x;
  };
  std::vector<Tensor> values;
  std::vector<Tensor> masks;
  for (const Tensor& item : items) {
    values.push_back(padded(item, value));
    masks.push_back(padded(ones(item.shape().before(rank), DType::boolean), 0));
  }
  return {stack(values), stack(masks)};
}

}  // namespace pairgrad
