#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "../base/dtype.hpp"
#include "../base/shape.hpp"

// Kernels do arithmetic on arrays and know nothing of tapes. They trust their arguments: operations check them.
namespace pairgrad::kernels {

/// A strided view of shared memory. Strides count elements and are never negative.
struct Array {
  std::shared_ptr<std::byte> memory;  ///< Points at the first element. Null for an omitted argument.
  Shape shape;
  Shape strides;
  DType dtype = DType::float32;

  bool defined() const { return memory != nullptr; }
  int rank() const { return shape.rank(); }
  Index size() const { return shape.elements(); }
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(memory.get());
  }
};

/// A new row-major array, uninitialised.
Array empty(const Shape& shape, DType dtype);
/// The same, with its axes lying in memory in the given order, outermost first. An empty order is row-major.
Array empty_in_order(const Shape& shape, DType dtype, const Axes& order);
/// The same, with its axes in the order in which `like`'s lie in memory.
Array empty_in_order_of(const Array& like, const Shape& shape);
/// A new row-major array of zeros.
Array zeros(const Shape& shape, DType dtype);
/// An array with no axes.
Array scalar(double value, DType dtype);

/// Whether it is row-major without gaps.
bool is_contiguous(const Array& x);
/// Whether it is contiguous and nothing else can see its memory, so that it may be overwritten.
bool is_writable(const Array& x);
/// Where the `flat`-th element of the first `axes` axes lies.
Index offset_of(const Array& x, int axes, Index flat);
/// The axes from the largest stride to the smallest.
Axes memory_order(const Array& x);

// Views.
Array permute(const Array& x, const Axes& order);
Array transpose(Array x, int first = -2, int second = -1);
Array slice(const Array& x, int axis, Index start, Index count, Index step = 1);
Array broadcast(const Array& x, const Shape& shape);
/// Empty if the new shape would need a copy.
std::optional<Array> reshaped_view(const Array& x, const Shape& shape);
/// The order that undoes a permutation.
Axes inverse(const Axes& order);

// Copies, made only when needed.
Array contiguous(const Array& x);
Array reshape(const Array& x, const Shape& shape);
Array cast(const Array& x, DType dtype);
/// A copy in reverse order along some axes.
Array flip(const Array& x, const Axes& axes);

/// Writes `from`, which broadcasts to the shape of `to`, over it, converting the type.
void copy(const Array& from, const Array& to);

/// a + b for two arrays of one shape and type, not bool. Writes over either if it is writable.
Array accumulate(Array a, Array b);
/// Adds `x` to `part`, which is any view of writable memory, with the same shape and type.
void add_to_part(const Array& part, const Array& x);

/// The type, the shape and the values, as a tensor prints.
std::string describe(const Array& x);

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
