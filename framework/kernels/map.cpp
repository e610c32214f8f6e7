#include "map.hpp"

#include <cmath>
#include <forward_list>

namespace pairgrad::kernels {
namespace {

// Whether its elements are scattered along the axis on which `out` is densest.
bool is_scattered(const Array& x, const Array& out) {
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (out.strides[axis] == 1 && x.shape[axis] != 1 && x.strides[axis] > 1) return true;
  }
  return false;
}

template <class To, class From>
To converted(From value) {
  if constexpr (std::is_same_v<To, std::int64_t> && std::is_floating_point_v<From>) {
    require(std::abs(value) < From(0x1p63), "cast: {} does not fit in int64", value);
  }
  return static_cast<To>(value);
}

template <class From, class To>
void copy_one_by_one(const Matrix<From>& from, const Matrix<To>& to) {
  const bool dense = from.column_stride == 1 && to.column_stride == 1;
  const Index columns = to.columns;
  for (Index i = 0; i < to.rows; ++i) {
    const From* in = from.row(i);
    To* out = to.row(i);
    if (dense) {
      for (Index j = 0; j < columns; ++j) out[j] = converted<To>(in[j]);
    } else {
      for (Index j = 0; j < columns; ++j) out[j * to.column_stride] = converted<To>(in[j * from.column_stride]);
    }
  }
}

}  // namespace

void map_arrays(Formula formula, std::span<const Array*> arrays) {
  const Array& out = *arrays[0];
  std::forward_list<Array> copies;
  for (const Array*& x : arrays.subspan(1)) {
    if (!is_scattered(*x, out)) continue;
    copies.push_front(x->shape == out.shape ? empty_in_order_of(out, x->shape) : empty(x->shape, x->dtype));
    copy(*x, copies.front());
    x = &copies.front();
  }
  for_each_block(arrays, [formula, dtype = out.dtype](const Block& block) { chosen_set().map(formula, dtype, block); });
}

void copy(const Array& from, const Array& to) {
  for_each_block(std::array{&to, &from}, [&](const Block& block) {
    with_type(from.dtype, [&]<class From>() {
      with_type(to.dtype, [&]<class To>() {
        if constexpr (std::is_same_v<From, To> && std::is_floating_point_v<To>) {
          routines<To>().copy(block.matrix<From>(1), block.matrix<To>(0));
        } else {
          copy_one_by_one(block.matrix<From>(1), block.matrix<To>(0));
        }
      });
    });
  });
}

}  // namespace pairgrad::kernels
