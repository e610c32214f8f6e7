#include <cmath>

#include "routines.hpp"

namespace pairgrad::kernels {
namespace {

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
