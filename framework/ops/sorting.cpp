#include "sorting.hpp"

#include <bit>
#include <cmath>

#include "../ops.hpp"
#include "../runtime/threads.hpp"
#include "definition.hpp"

namespace pairgrad {
namespace {

// As `<`, but with NaN as the largest value.
template <class T>
bool comes_before(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

// An integer that sorts as the value does, which compares faster.
template <class T>
std::uint64_t key_of(T value) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<std::uint64_t>(value + 0.0);  // The sum makes the two zeros one.
    return std::isnan(value) ? ~std::uint64_t{0} : bits ^ ((bits & sign) != 0 ? ~std::uint64_t{0} : sign);
  } else {
    return static_cast<std::uint64_t>(value) ^ sign;
  }
}

// The positions of the first `wanted` values along an axis, in sorted order.
Tensor sorting_order(const char* name, const Tensor& x, int axis, bool descending, Index wanted) {
  axis = checked_axis(name, x.shape(), axis);
  const auto forward = [=](Call& call) {
    const kernels::Array rows = kernels::contiguous(kernels::transpose(call[0], axis, -1));
    const Index length = rows.shape[-1];
    const Index count = rows.shape.before(-1).elements();
    const kernels::Array order = kernels::empty(rows.shape.before(-1) + Shape{wanted}, DType::int64);
    with_type(rows.dtype, [&]<class T>() {
      kernels::parallel_pieces(count, kernels::rows_per_task(count, 8 * length), [&](Index first, Index end) {
        std::vector<std::pair<std::uint64_t, Index>> entries(length);  // Equal keys go by their positions.
        for (Index row = first; row < end; ++row) {
          const T* values = rows.data<T>() + row * length;
          for (Index i = 0; i < length; ++i) entries[i] = {descending ? ~key_of(values[i]) : key_of(values[i]), i};
          if (4 * wanted < length) {
            std::partial_sort(entries.begin(), entries.begin() + wanted, entries.end());
          } else {
            std::sort(entries.begin(), entries.end());
          }
          for (Index i = 0; i < wanted; ++i) order.data<Index>()[row * wanted + i] = entries[i].second;
        }
      });
    });
    return kernels::transpose(order, axis, -1);
  };
  Shape shape = x.shape();
  shape[axis] = wanted;
  return dispatch({.name = name,
                   .shape = shape,
                   .dtype = DType::int64,
                   .forward = forward,
                   .tiling = {detail::whole_along(axis, x.rank())}},
                  {x});
}

}  // namespace

Sorted sort(const Tensor& x, Axis axis, Flag descending) {
  const Tensor order = sorting_order("sort", x, axis, descending, x.shape()[checked_axis("sort", x.shape(), axis)]);
  return {take_along_dim(x, order, axis), order};
}

Sorted topk(const Tensor& x, Count count, Axis axis, Flag largest) {
  require(count >= 0 && count <= x.shape()[checked_axis("topk", x.shape(), axis)],
          "topk: the count must be from 0 to the size of axis {} of {}, but is {}", axis, x.shape(), count);
  const Tensor order = sorting_order("topk", x, axis, largest, count);
  return {take_along_dim(x, order, axis), order};
}

Tensor bucketize(const Tensor& x, const Tensor& boundaries, Flag right) {
  require(boundaries.rank() == 1, "bucketize: the boundaries {} must have one axis", boundaries.shape());
  const std::vector<double> given = boundaries.to_vector();
  require(std::is_sorted(given.begin(), given.end(), comes_before<double>), "bucketize: the boundaries must ascend");
  const DType dtype = std::max({DType::int64, x.dtype(), boundaries.dtype()});
  const auto forward = [=](Call& call) {
    const kernels::Array values = kernels::contiguous(kernels::cast(call[0], dtype));
    kernels::Array buckets = kernels::empty(call.shape, DType::int64);
    with_type(dtype, [&]<class T>() {
      std::vector<std::uint64_t> edges;
      for (const T edge : call.inputs[1].to_vector<T>()) edges.push_back(key_of(edge));
      kernels::parallel_pieces(values.size(), 8192, [&](Index first, Index end) {
        for (Index i = first; i < end; ++i) {
          const std::uint64_t key = key_of(values.data<T>()[i]);
          const auto place = right ? std::upper_bound(edges.begin(), edges.end(), key)
                                   : std::lower_bound(edges.begin(), edges.end(), key);
          buckets.data<Index>()[i] = place - edges.begin();
        }
      });
    });
    return buckets;
  };
  return dispatch(
      {.name = "bucketize", .shape = x.shape(), .dtype = DType::int64, .forward = forward, .tiling = {"...,N->..."}},
      {x, boundaries});
}

}  // namespace pairgrad
