#include "pairgrad/framework/ops/joining.hpp"

#include <fmt/ranges.h>

#include <numeric>

#include "pairgrad/framework/ops/creation.hpp"
#include "pairgrad/framework/ops/shapes.hpp"
#include "pairgrad/framework/ops/types.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {
namespace {

Shape with_size(Shape shape, int axis, Index size) {
  shape[axis] = size;
  return shape;
}

Index total(const std::vector<Index>& sizes) { return std::accumulate(sizes.begin(), sizes.end(), Index{0}); }

std::vector<Tensor> cut(const kernels::Array& whole, const std::vector<Index>& sizes, int axis) {
  std::vector<Tensor> parts;
  parts.reserve(sizes.size());
  for (Index start = 0; const Index size : sizes)
    parts.emplace_back(kernels::slice(whole, axis, std::exchange(start, start + size), size));
  return parts;
}

// An undefined part counts as zeros.
Tensor join(std::span<const Tensor> parts, const std::vector<Index>& sizes, int axis) {
  const Tensor& model = *std::find_if(parts.begin(), parts.end(), std::mem_fn(&Tensor::defined));
  const kernels::Array whole = kernels::empty(with_size(model.shape(), axis, total(sizes)), model.dtype());
  for (std::size_t i = 0; const Tensor& place : cut(whole, sizes, axis)) {
    const Tensor& part = parts[i++];
    kernels::copy(part.defined() ? part : zeros_like(place), place);
  }
  return whole;
}

}  // namespace

Tensor concatenate(const std::vector<Tensor>& parts, int axis) {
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
  for (Tensor& part : promoted) part = cast(part, dtype);
  Tensor whole = join(promoted, sizes, axis);
  record_many("concatenate", {&whole, 1}, promoted, [sizes, axis](std::span<Tensor> grads, auto& inputs) {
    for (std::size_t i = 0; const Tensor& part : cut(grads[0], sizes, axis)) inputs.add(i++, part);
  });
  return whole;
}

Tensor stack(const std::vector<Tensor>& parts, int axis) {
  require(!parts.empty(), "stack: there is nothing to join");
  checked_axis("stack", parts[0].shape() + Shape{std::ssize(parts)}, axis);
  std::vector<Tensor> widened;
  for (const Tensor& part : parts) {
    require(part.shape() == parts[0].shape(), "stack: shapes {} and {} differ", parts[0].shape(), part.shape());
    widened.push_back(unsqueeze(part, axis));
  }
  return concatenate(widened, axis);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<Index>& sizes, int axis) {
  const Index length = x.shape()[checked_axis("split", x.shape(), axis)];
  const auto fits = [&](Index size) { return size >= 0 && size <= length; };
  if (!std::all_of(sizes.begin(), sizes.end(), fits) || total(sizes) != length) {
    fail("split: sizes {} do not fill axis {} of {}", sizes, axis, x.shape());
  }
  std::vector<Tensor> parts = cut(x, sizes, axis);
  record_many("split", parts, {&x, 1},
              [sizes, axis](std::span<Tensor> grads, auto& inputs) { inputs.add(0, join(grads, sizes, axis)); });
  return parts;
}

std::vector<Tensor> chunk(const Tensor& x, Index count, int axis) {
  const Index length = x.shape()[checked_axis("chunk", x.shape(), axis)];
  require(count > 0 && length % count == 0, "chunk: axis {} of {} has no {} equal parts", axis, x.shape(), count);
  return split(x, std::vector<Index>(count, length / count), axis);
}

Tensor pad(const Tensor& x, int axis, Index before, Index after, double value) {
  checked_axis("pad", x.shape(), axis);
  require(before >= 0 && after >= 0, "pad: the widths must not be negative, but are {} and {}", before, after);
  const auto padding = [&](Index size) { return full(with_size(x.shape(), axis, size), value, x.dtype()); };
  return concatenate({padding(before), x, padding(after)}, axis);
}

}  // namespace pairgrad
