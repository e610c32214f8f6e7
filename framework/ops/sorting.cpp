#include "sorting.hpp"

#include <cmath>
#include <numeric>

#include "../ops.hpp"
#include "definition.hpp"

namespace pairgrad {
namespace {

// xtensor's sorts are not stable, and are undefined on a NaN.
template <class T>
bool comes_before(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

Tensor sorting_order(const char* name, const Tensor& x, int axis, bool descending) {
  axis = checked_axis(name, x.shape(), axis);
  const auto forward = [=](Call& call) {
    const Tensor rows = kernels::transpose(call[0], axis, -1);
    const Index count = rows.shape()[-1];
    std::vector<Index> order(rows.size());
    with_type(std::max(rows.dtype(), DType::int64), [&]<class T>() {
      const std::vector<T> values = rows.to_vector<T>();
      for (Index first = 0; first < rows.size(); first += count) {
        std::iota(&order[first], &order[first] + count, 0);
        std::stable_sort(&order[first], &order[first] + count, [&](Index i, Index j) {
          return comes_before<T>(values[first + (descending ? j : i)], values[first + (descending ? i : j)]);
        });
      }
    });
    return kernels::transpose(tensor(order, rows.shape()), axis, -1);
  };
  return dispatch({.name = name,
                   .shape = x.shape(),
                   .dtype = DType::int64,
                   .forward = forward,
                   .tiling = {detail::whole_along(axis, x.rank())}},
                  {x});
}

}  // namespace

Sorted sort(const Tensor& x, Axis axis, Flag descending) {
  const Tensor order = sorting_order("sort", x, axis, descending);
  return {take_along_dim(x, order, axis), order};
}

Sorted topk(const Tensor& x, Count count, Axis axis, Flag largest) {
  require(count >= 0 && count <= x.shape()[checked_axis("topk", x.shape(), axis)],
          "topk: the count must be from 0 to the size of axis {} of {}, but is {}", axis, x.shape(), count);
  const Tensor order = slice(sorting_order("topk", x, axis, largest), axis, 0, count);
  return {take_along_dim(x, order, axis), order};
}

Tensor bucketize(const Tensor& x, const Tensor& boundaries, Flag right) {
  require(boundaries.rank() == 1, "bucketize: the boundaries {} must have one axis", boundaries.shape());
  const std::vector<double> given = boundaries.to_vector();
  require(std::is_sorted(given.begin(), given.end(), comes_before<double>), "bucketize: the boundaries must ascend");
  const DType dtype = std::max({DType::int64, x.dtype(), boundaries.dtype()});
  const auto forward = [=](Call& call) {
    std::vector<Index> buckets;
    with_type(dtype, [&]<class T>() {
      const std::vector<T> edges = call.inputs[1].to_vector<T>();
      for (const T value : call.inputs[0].to_vector<T>()) {
        const auto is_below = [&](T edge) { return right ? !comes_before(value, edge) : comes_before(edge, value); };
        buckets.push_back(std::partition_point(edges.begin(), edges.end(), is_below) - edges.begin());
      }
    });
    return tensor(buckets, call.shape).array();
  };
  return dispatch(
      {.name = "bucketize", .shape = x.shape(), .dtype = DType::int64, .forward = forward, .tiling = {"...,N->..."}},
      {x, boundaries});
}

}  // namespace pairgrad
