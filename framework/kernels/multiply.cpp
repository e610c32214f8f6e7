// One matrix product on one thread. BLAS repacks both operands on every call, which costs too much on a tile, so
// cache-sized products run here: `a` is read in place, and `b` is packed one narrow panel at a time, if at all.
#include "pairgrad/framework/kernels/blas.hpp"
#include "pairgrad/framework/kernels/simd.hpp"

namespace pairgrad::kernels {
namespace {

constexpr int panel_vectors = lanes<float> == 16 ? 4 : 2;  // AVX-512 has twice the registers.
constexpr Index panel_depth = 256;

// Sizes from which BLAS is faster. It picks its instructions at run time, so in a build for old processors it wins
// early.
constexpr bool wide_vectors = lanes<float> >= 8;
constexpr Index blas_smallest_side = wide_vectors ? 64 : 8;
constexpr double blas_smallest_volume = wide_vectors ? 3e7 : 1e4;

template <class T>
struct Product {
  Matrix<T> a;
  Matrix<T> b;
  Matrix<T> out;
  Matrix<T> start;
};

// Keeps Rows x Vectors sums in registers through the whole depth. `last` moves each row's last vector.
template <class T, int Rows, int Vectors, class Lanes>
[[gnu::always_inline]] inline void multiply_strip(const Product<T>& p, Index first, Lanes last) {
  constexpr AllLanes<T> whole;
  Vec<T> sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) sums[i][v] = Vec<T>(0);
    __builtin_prefetch(p.out.row(first + i), 1);
  }
  const T* a = p.a.row(first);
  const T* b = p.b.data;
#pragma GCC unroll 2
  for (Index k = p.a.columns; k > 0; --k, a += p.a.column_stride, b += p.b.row_stride) {
    Vec<T> b_row[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) b_row[v] = whole.load(b + v * lanes<T>);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Vec<T> a_value(a[i * p.a.row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[i][v] = xsimd::fma(a_value, b_row[v], sums[i][v]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    const auto finish = [&](int v, auto part) {
      if (p.start.data) sums[i][v] += part.load(p.start.row(first + i) + v * lanes<T>);
      part.store(p.out.row(first + i) + v * lanes<T>, sums[i][v]);
    };
#pragma GCC unroll 4
    for (int v = 0; v < Vectors - 1; ++v) finish(v, whole);
    finish(Vectors - 1, last);
  }
}

// Covers the rows with strips as tall as the registers allow, then with ever shorter ones.
template <class T, int Vectors, int Rows = (Vectors == 1 ? 8 : 6), class Lanes>
[[gnu::noinline, gnu::flatten]] void multiply_strips(const Product<T>& product, Index first, Lanes last) {
  const Product<T> p = product;  // A copy that stores to `out` cannot alias.
  // Eight rows run faster as 4 + 4 than as 6 + 2.
  for (; p.out.rows - first >= Rows && !(Rows == 6 && p.out.rows - first == 8); first += Rows) {
    multiply_strip<T, Rows, Vectors>(p, first, last);
  }
  if constexpr (Rows > 1) {
    if (first < p.out.rows) multiply_strips<T, Vectors, (Rows > 4 ? 4 : Rows / 2)>(product, first, last);
  }
}

template <class T, int Vectors = panel_vectors>
void multiply_panel(const Product<T>& p) {
  const Index in_last_vector = p.out.columns - (Vectors - 1) * lanes<T>;
  if constexpr (Vectors > 1) {
    if (in_last_vector <= 0) return multiply_panel<T, Vectors - 1>(p);
  }
  if (in_last_vector == lanes<T>) return multiply_strips<T, Vectors>(p, 0, AllLanes<T>{});
  multiply_strips<T, Vectors>(p, 0, FirstLanes<T>(in_last_vector));
}

template <class T>
void multiply_in_panels(const Product<T>& p) {
  constexpr Index width = panel_vectors * lanes<T>;
  alignas(64) std::array<T, panel_depth * width> packed;
  // Rows that lie a multiple of 256 bytes apart crowd into a few sets of the first-level cache.
  const bool crowds = p.b.row_stride * sizeof(T) % 256 == 0 && p.b.rows > 32 && p.a.rows > 16;
  for (Index first = 0; first < p.out.columns; first += width) {
    const Index count = std::min(width, p.out.columns - first);
    Matrix<T> panel = p.b.some_columns(first, count);
    if (const bool ragged = count % lanes<T> != 0; ragged || crowds || panel.column_stride != 1) {
      const Matrix<T> copied{packed.data(), panel.rows, count, width};
      if (ragged) std::fill_n(packed.data(), panel.rows * width, T(0));
      copy(panel, copied);
      panel = copied;
    }
    multiply_panel<T>({p.a, panel, p.out.some_columns(first, count), p.start.some_columns(first, count)});
  }
}

template <class T>
bool blas_is_faster(const Matrix<T>& a, const Matrix<T>& b) {
  return std::min({a.rows, a.columns, b.columns}) >= blas_smallest_side &&
         static_cast<double>(a.rows * a.columns) * static_cast<double>(b.columns) >= blas_smallest_volume;
}

}  // namespace

template <class T>
void multiply(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, const Matrix<T>& start) {
  if (blas_is_faster(a, b) && blas_accepts(a) && blas_accepts(b) && blas_accepts(out) && blas_is_safe()) {
    if (start.data && start.data != out.data) copy(start, out);
    return blas_multiply(a, b, out, start.data != nullptr);
  }
  if (out.columns < 16 && out.rows >= 32 && a.row_stride == 1 && a.columns >= 32 && !start.data) {
    // So few columns leave the registers half empty, while the transposed product can read `a` in place.
    const Array memory = empty({out.columns, out.rows}, dtype_of<T>);
    const Matrix<T> turned = matrix_of<T>(memory, 0);
    multiply(b.transposed(), a.transposed(), turned);
    return copy(turned.transposed(), out);
  }
  // A run of rows of `a` stays in the second-level cache while the panels of `b` pass by.
  const Index total_depth = a.columns;
  const Index depth = divide_up(total_depth, std::max<Index>(1, divide_up(total_depth, panel_depth)));
  const Index run = 65536 / std::max<Index>(depth, 32) / 24 * 24 + 24;
  for (Index first = 0; first < out.rows; first += run) {
    const Index rows = std::min(run, out.rows - first);
    Index k = 0;
    do {  // Once even at depth 0, which writes `start` or zeros.
      const Index count = std::min(depth, total_depth - k);
      multiply_in_panels<T>({a.some_rows(first, rows).some_columns(k, count), b.some_rows(k, count),
                             out.some_rows(first, rows), (k == 0 ? start : out).some_rows(first, rows)});
      k += count;
    } while (k < total_depth);
  }
}

template void multiply(const Matrix<float>&, const Matrix<float>&, const Matrix<float>&, const Matrix<float>&);
template void multiply(const Matrix<double>&, const Matrix<double>&, const Matrix<double>&, const Matrix<double>&);

}  // namespace pairgrad::kernels
