#include <cmath>

#include "pairgrad/framework/kernels/blocks.hpp"
#include "pairgrad/framework/kernels/simd.hpp"

namespace pairgrad::kernels {
namespace {

template <class T>
void transpose_4x4(const T* from, Index from_stride, T* to, Index to_stride) {
  using Four = typename Shuffleable<T, 4>::Type;
  Four rows[4];
  for (int i = 0; i < 4; ++i) std::memcpy(&rows[i], from + i * from_stride, sizeof(Four));
  const Four low01 = __builtin_shufflevector(rows[0], rows[1], 0, 4, 1, 5);
  const Four low23 = __builtin_shufflevector(rows[2], rows[3], 0, 4, 1, 5);
  const Four high01 = __builtin_shufflevector(rows[0], rows[1], 2, 6, 3, 7);
  const Four high23 = __builtin_shufflevector(rows[2], rows[3], 2, 6, 3, 7);
  const Four columns[4] = {
      __builtin_shufflevector(low01, low23, 0, 1, 4, 5), __builtin_shufflevector(low01, low23, 2, 3, 6, 7),
      __builtin_shufflevector(high01, high23, 0, 1, 4, 5), __builtin_shufflevector(high01, high23, 2, 3, 6, 7)};
  for (int i = 0; i < 4; ++i) std::memcpy(to + i * to_stride, &columns[i], sizeof(Four));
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

// `from` is dense along its rows' index, and `to` along its columns'.
template <class T>
void copy_transposing(const Matrix<T> from, const Matrix<T> to) {
  const Index rows = to.rows / 4 * 4;
  const Index columns = to.columns / 4 * 4;
  const auto square = [&](Index i, Index j) {
    transpose_4x4(from.data + i + j * from.column_stride, from.column_stride, to.row(i) + j, to.row_stride);
  };
  // Lines that lie far apart often share a cache set, so that side is walked four lines at a time.
  constexpr Index run = 64;
  if (to.row_stride > from.column_stride) {
    for (Index first = 0; first < columns; first += run) {
      for (Index i = 0; i < rows; i += 4) {
        for (Index j = first; j < std::min(columns, first + run); j += 4) square(i, j);
      }
    }
  } else {
    for (Index first = 0; first < rows; first += run) {
      for (Index j = 0; j < columns; j += 4) {
        for (Index i = first; i < std::min(rows, first + run); i += 4) square(i, j);
      }
    }
  }
  if (rows < to.rows) copy_one_by_one(from.some_rows(rows, to.rows - rows), to.some_rows(rows, to.rows - rows));
  if (const Index rest = to.columns - columns; rest > 0) {
    copy_one_by_one(from.some_columns(columns, rest).transposed(), to.some_columns(columns, rest).transposed());
  }
}

}  // namespace

template <class T>
void copy(const Matrix<T>& from, const Matrix<T>& to) {
  if (to.column_stride == 1 && from.column_stride == 1) {
    for (Index i = 0, rows = to.rows, columns = to.columns; i < rows; ++i) {
      const T* in = from.row(i);
      T* out = to.row(i);
      for_each_vector<T>(columns, [&](Index j, auto part) { part.store(out + j, part.load(in + j)); });
    }
  } else if (to.column_stride == 1 && from.row_stride == 1) {
    copy_transposing(from, to);
  } else {
    copy_one_by_one(from, to);
  }
}

template void copy(const Matrix<float>&, const Matrix<float>&);
template void copy(const Matrix<double>&, const Matrix<double>&);

void copy(const Array& from, const Array& to) {
  for_each_block(std::array{&to, &from}, [&](const Block& block) {
    with_type(from.dtype, [&]<class From>() {
      with_type(to.dtype, [&]<class To>() {
        if constexpr (std::is_same_v<From, To> && std::is_floating_point_v<To>) {
          copy(block.matrix<From>(1), block.matrix<To>(0));
        } else {
          copy_one_by_one(block.matrix<From>(1), block.matrix<To>(0));
        }
      });
    });
  });
}

}  // namespace pairgrad::kernels
