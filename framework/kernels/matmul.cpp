#include "matmul.hpp"

#include "../runtime/threads.hpp"
#include "blas.hpp"
#include "reduce.hpp"
#include "routines.hpp"

namespace pairgrad::kernels {
namespace {

constexpr Index products_per_task = Index{1} << 19;

template <class T>
void fetch_soon(Matrix<T> x) {
  if (x.column_stride != 1) x = x.transposed();
  if (x.row_stride == x.columns) x = {x.data, 1, x.rows * x.columns};
  constexpr Index size = sizeof(T);
  lookahead().add({reinterpret_cast<std::uintptr_t>(x.data), x.columns * size, x.rows, x.row_stride * size});
}

// out = a b + start, on the calling thread. `start` may be omitted or be `out` itself; both have unit column stride.
template <class T>
void multiply(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, const Matrix<T>& start) {
  const Routines<T>& own = routines<T>();
  const bool is_large = std::min({a.rows, a.columns, b.columns}) >= 64 &&
                        static_cast<double>(a.rows * a.columns) * static_cast<double>(b.columns) >= 3e7;
  if (is_large && multiply_by_blas(a, b, out, start)) return;
  if (out.columns < 16 && out.rows >= 32 && a.row_stride == 1 && a.columns >= 32) {
    // So few columns leave the registers half empty, while the transposed product can read `a` in place.
    const Array memory = empty({out.columns, out.rows}, dtype_of<T>);
    const Matrix<T> turned = matrix_of<T>(memory, 0);
    if (start.data) own.copy(start.transposed(), turned);
    own.multiply(b.transposed(), a.transposed(), turned, start.data ? turned : Matrix<T>{});
    return own.copy(turned.transposed(), out);
  }
  own.multiply(a, b, out, start);
}

// A weight gradient is small but sums over very many rows, so it is the depth that must be shared out.
template <class T>
void multiply_sharing_depth(const Matrix<T>& a, const Matrix<T>& b, const Array& out, const Array& start, Index tasks) {
  const Index piece = divide_up(a.columns, tasks);
  const Array partial = empty(Shape{divide_up(a.columns, piece), a.rows, b.columns}, out.dtype);
  parallel_pieces(a.columns, piece, [&](Index first, Index end) {
    multiply(a.some_columns(first, end - first), b.some_rows(first, end - first), matrix_of<T>(partial, first / piece),
             first == 0 ? matrix_of<T>(start, 0) : Matrix<T>{});
  });
  copy(reshape(sum(partial, {0}), out.shape), out);
}

// Many tiny matrices, such as rotations, for which even setting up a vector kernel costs more than the arithmetic.
// The arrays have one leading axis.
template <class T>
void multiply_tiny(const Array& a, const Array& b, const Array& out) {
  parallel_pieces(out.shape[0], rows_per_task(out.shape[0], 64), [&](Index first, Index end) {
    Matrix<T> left = matrix_of<T>(a, first), right = matrix_of<T>(b, first), result = matrix_of<T>(out, first);
    const std::array steps{a.strides[0], b.strides[0], out.strides[0]};
    for (Index number = 0; number < end - first; ++number) {
      for (Index i = 0; i < result.rows; ++i) {
        for (Index j = 0; j < result.columns; ++j) {
          const T* row = left.row(i) + number * steps[0];
          const T* column = right.data + j * right.column_stride + number * steps[1];
          T sum = 0;
#pragma GCC unroll 1
          for (Index k = 0; k < left.columns; ++k) sum += row[k * left.column_stride] * column[k * right.row_stride];
          result.row(i)[j + number * steps[2]] = sum;
        }
      }
    }
  });
}

template <class T>
void multiply_all(const Array& a, const Array& b, const Array& out, const Array& start) {
  const Index matrices = out.shape.before(-2).elements();
  const Index rows = out.shape[-2];
  const Index depth = a.shape[-1];
  const Index columns = out.shape[-1];
  const Index products = std::max<Index>(1, rows * columns * depth);
  if (matrices > 1 && products <= 64 && !start.defined()) {
    const auto stacked = [&](const Array& x) { return Shape{matrices} + x.shape.from(-2); };
    if (const std::optional<Array> results = reshaped_view(out, stacked(out))) {
      return multiply_tiny<T>(reshape(a, stacked(a)), reshape(b, stacked(b)), *results);
    }
  }
  const Index wanted_tasks = free_threads() == 1 ? 1 : 2 * free_threads();
  const Index tasks_each = std::clamp<Index>(products / products_per_task, 1, divide_up(wanted_tasks, matrices));
  if (matrices == 1 && tasks_each == 1)
    return multiply(matrix_of<T>(a, 0), matrix_of<T>(b, 0), matrix_of<T>(out, 0), matrix_of<T>(start, 0));
  if (matrices == 1 && depth * columns > 65536 && columns > rows && columns >= std::min(depth / 4, 256 * tasks_each)) {
    // Few rows against large weights: each thread takes some columns, and so reads and packs only its part of the
    // weights. It takes them as one task, because a task's first panel is not fetched ahead.
    const Index piece = divide_up(columns, 16 * std::min<Index>(tasks_each, free_threads())) * 16;
    return parallel_pieces(columns, piece, [&](Index first, Index end) {
      const auto part = [&](const Array& x) { return matrix_of<T>(x, 0).some_columns(first, end - first); };
      multiply(matrix_of<T>(a, 0), part(b), part(out), part(start));
    });
  }
  if (matrices == 1 && depth > 4 * rows) {
    return multiply_sharing_depth(matrix_of<T>(a, 0), matrix_of<T>(b, 0), out, start, tasks_each);
  }
  const Index piece = divide_up(rows, tasks_each);
  const Index pieces = divide_up(rows, piece);
  parallel_pieces(matrices * pieces, divide_up(products_per_task, products), [&](Index first_task, Index end) {
    for (Index task = first_task; task < end; ++task) {
      const Index first = task % pieces * piece;
      const auto part = [&](const Array& x) {
        return matrix_of<T>(x, task / pieces).some_rows(first, std::min(piece, rows - first));
      };
      if (task + 1 < matrices && pieces == 1 && lookahead().is_empty()) {
        for (const Array* x : {&a, &b, &out}) fetch_soon(matrix_of<T>(*x, task + 1));
      }
      multiply(part(a), matrix_of<T>(b, task / pieces), part(out), part(start));
    }
  });
}

}  // namespace

Array as_matrices(const Array& x) {
  const auto dense = [&](int axis) { return x.strides[axis] == 1 && x.shape[axis] > 1; };
  if (dense(-1) || dense(-2)) return x;
  const bool is_column_major = x.shape[-2] > 1 && x.shape[-1] > 1 && x.strides[-2] < x.strides[-1];
  return is_column_major ? transpose(contiguous(transpose(x))) : contiguous(x);
}

void matmul_into(const Array& out, const Array& a, const Array& b, const Array& start) {
  if (out.size() == 0) return;
  const Array starts = start.defined() ? broadcast(start, out.shape) : start;
  with_float_type(a.dtype, [&]<class T>() { multiply_all<T>(a, b, out, starts); });
}

void PackedFactor::multiply_into(const Array& out, const Array& a, const Array& b, const Array& start) {
  with_float_type(a.dtype, [&]<class T>() {
    const Routines<T>& own = routines<T>();
    std::call_once(is_packed_, [&] {
      panels_ = empty({b.shape[0], divide_up(b.shape[1], own.panel_width), own.panel_width}, b.dtype);
      own.pack(matrix_of<T>(b, 0), panels_.data<T>());
    });
    const Matrix<T> starts = start.defined() ? matrix_of<T>(broadcast(start, out.shape), 0) : Matrix<T>{};
    parallel_pieces(a.shape[0], rows_per_task(a.shape[0], out.shape[1]), [&](Index first, Index end) {
      if (end < a.shape[0] && lookahead().is_empty())
        fetch_soon(matrix_of<T>(a, 0).some_rows(end, std::min(end - first, a.shape[0] - end)));
      own.multiply_packed(matrix_of<T>(a, 0).some_rows(first, end - first), panels_.data<T>(),
                          matrix_of<T>(out, 0).some_rows(first, end - first), starts.some_rows(first, end - first));
    });
  });
}

}  // namespace pairgrad::kernels
