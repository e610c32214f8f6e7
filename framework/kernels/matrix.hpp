#pragma once

#include "array.hpp"

namespace pairgrad::kernels {

/// A strided matrix in memory that someone else owns. A null `data` stands for an omitted argument.
template <class T>
struct Matrix {
  T* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 0;
  Index column_stride = 1;

  T* row(Index i) const { return data + i * row_stride; }
  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  Matrix some_rows(Index first, Index count) const {
    return {data ? row(first) : nullptr, count, columns, row_stride, column_stride};
  }
  Matrix some_columns(Index first, Index count) const { return transposed().some_rows(first, count).transposed(); }
};

/// The `index`-th matrix of an array [..., rows, columns].
template <class T>
Matrix<T> matrix_of(const Array& x, Index index) {
  if (!x.defined()) return {};
  return {x.data<T>() + offset_of(x, x.rank() - 2, index), x.shape[-2], x.shape[-1], x.strides[-2],
          x.shape[-1] == 1 ? 1 : x.strides[-1]};
}

}  // namespace pairgrad::kernels
