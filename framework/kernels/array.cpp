#include "array.hpp"

#include <utility>

#include "../runtime/memory.hpp"
#include "../runtime/threads.hpp"
#include "map.hpp"

namespace pairgrad::kernels {
namespace {

Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  Index stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

Shape permuted(const Shape& shape, const Axes& order) {
  Shape result;
  for (const Index axis : order) result.push_back(shape[static_cast<int>(axis)]);
  return result;
}

}  // namespace

Array empty(const Shape& shape, DType dtype) {
  return {allocate(shape.elements() * size_of(dtype)), shape, row_major_strides(shape), dtype};
}

Array empty_in_order(const Shape& shape, DType dtype, const Axes& order) {
  return order.rank() == 0 ? empty(shape, dtype) : permute(empty(permuted(shape, order), dtype), inverse(order));
}

Array empty_in_order_of(const Array& like, const Shape& shape) {
  for (int axis = 0; axis < like.rank(); ++axis) {
    if (like.strides[axis] == 0 && like.shape[axis] > 1) return empty(shape, like.dtype);
  }
  return empty_in_order(shape, like.dtype, memory_order(like));
}

Array zeros(const Shape& shape, DType dtype) {
  Array result = empty(shape, dtype);
  parallel_pieces(result.size() * size_of(dtype), 262144, [&](Index first, Index end) {
    std::fill(result.memory.get() + first, result.memory.get() + end, std::byte{0});
  });
  return result;
}

Array scalar(double value, DType dtype) {
  const Array result = empty({}, DType::float64);
  *result.data<double>() = value;
  return cast(result, dtype);
}

bool is_contiguous(const Array& x) {
  Index stride = 1;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (x.shape[axis] != 1 && x.strides[axis] != stride) return false;
    stride *= std::max<Index>(x.shape[axis], 1);
  }
  return true;
}

bool is_writable(const Array& x) { return x.memory.use_count() == 1 && is_contiguous(x); }

Index offset_of(const Array& x, int axes, Index flat) {
  Index offset = 0;
  for (int axis = axes - 1; axis >= 0 && flat > 0; --axis) {
    offset += flat % x.shape[axis] * x.strides[axis];
    flat /= x.shape[axis];
  }
  return offset;
}

Axes memory_order(const Array& x) {
  Axes order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    order.push_back(axis);
    for (int i = axis; i > 0 && x.strides[static_cast<int>(order[i - 1])] < x.strides[axis]; --i) {
      std::swap(order[i - 1], order[i]);
    }
  }
  return order;
}

Axes inverse(const Axes& order) {
  Axes result = order;
  for (int axis = 0; axis < order.rank(); ++axis) result[static_cast<int>(order[axis])] = axis;
  return result;
}

Array permute(const Array& x, const Axes& order) {
  return {x.memory, permuted(x.shape, order), permuted(x.strides, order), x.dtype};
}

Array transpose(Array x, int first, int second) {
  std::swap(x.shape[first], x.shape[second]);
  std::swap(x.strides[first], x.strides[second]);
  return x;
}

Array slice(const Array& x, int axis, Index start, Index count, Index step) {
  const Index offset = count == 0 || x.size() == 0 ? 0 : start * x.strides[axis] * size_of(x.dtype);
  Array result{{x.memory, x.memory.get() + offset}, x.shape, x.strides, x.dtype};
  result.shape[axis] = count;
  if (count > 1) result.strides[axis] *= step;
  return result;
}

Array broadcast(const Array& x, const Shape& shape) {
  if (shape == x.shape) return x;
  Array result{x.memory, shape, shape, x.dtype};
  for (int axis = -shape.rank(); axis < 0; ++axis) {
    result.strides[axis] = axis >= -x.rank() && x.shape[axis] == shape[axis] ? x.strides[axis] : 0;
  }
  return result;
}

std::optional<Array> reshaped_view(const Array& x, const Shape& shape) {
  Array result{x.memory, shape, row_major_strides(shape), x.dtype};
  if (is_contiguous(x) || x.size() == 0) return result;
  // From the last axis, each new axis takes its elements from a run of old axes that step evenly through memory.
  int old_axis = x.rank() - 1;
  Index run = 1;
  Index stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    for (; run % shape[axis] != 0; --old_axis) {
      if (x.shape[old_axis] == 1) continue;
      if (run == 1) stride = x.strides[old_axis];
      if (x.strides[old_axis] != run * stride) return std::nullopt;
      run *= x.shape[old_axis];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return result;
}

Array contiguous(const Array& x) {
  if (is_contiguous(x)) return x;
  Array result = empty(x.shape, x.dtype);
  copy(x, result);
  return result;
}

Array flip(const Array& x, const Axes& axes) {
  Array backwards = x;  // The one array with negative strides, which only `copy` ever sees
  for (const Index axis : x.size() > 0 ? axes : Axes{}) {
    backwards = slice(backwards, static_cast<int>(axis), x.shape[static_cast<int>(axis)] - 1,
                      x.shape[static_cast<int>(axis)], -1);
  }
  Array result = empty(x.shape, x.dtype);
  copy(backwards, result);
  return result;
}

Array reshape(const Array& x, const Shape& shape) {
  if (shape == x.shape) return x;
  if (auto view = reshaped_view(x, shape)) return *std::move(view);
  return {contiguous(x).memory, shape, row_major_strides(shape), x.dtype};
}

Array cast(const Array& x, DType dtype) {
  if (x.dtype == dtype) return x;
  Array result = empty(x.shape, dtype);
  copy(x, result);
  return result;
}

Array accumulate(Array a, Array b) { return accumulate(std::move(a), std::move(b), Formula::add); }

void add_to_part(const Array& part, const Array& x) {
  // The element-wise kernels write dense runs, which a part such as one column does not have.
  const bool has_runs = part.rank() > 0 && part.strides[-1] == 1 && part.shape[-1] > 1;
  has_runs ? map_into(part, Formula::add, part, x) : copy(accumulate(part, x), part);
}

Array accumulate(Array a, Array b, Formula formula) {
  if (!is_writable(a)) std::swap(a, b);
  Array sum = is_writable(a) ? a : empty(a.shape, a.dtype);
  map_into(sum, formula, a, b);
  return sum;
}

}  // namespace pairgrad::kernels
