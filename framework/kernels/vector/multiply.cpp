// One matrix product. BLAS repacks both operands on every call, which costs too much on a tile, so cache-sized products
// run here: `a` is read in place, and `b` is packed in narrow panels, if at all.
#include "pairgrad/framework/kernels/vector/simd.hpp"

namespace pairgrad::kernels::PAIRGRAD_SET {
namespace {

constexpr int panel_vectors = lanes<float> == 16 ? 4 : 2;  // AVX-512 has twice the registers.
constexpr Index panel_depth = 256;
template <class T>
constexpr Index panel_width = panel_vectors* lanes<T>;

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
  constexpr Index width = panel_width<T>;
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
void pack(const Matrix<T>& b, T* panels) {
  constexpr Index width = panel_width<T>;
  for (Index first = 0; first < b.columns; first += width, panels += b.rows * width) {
    const Index count = std::min(width, b.columns - first);
    if (count < width) std::memset(panels, 0, b.rows * width * sizeof(T));
    copy(b.some_columns(first, count), Matrix<T>{panels, b.rows, count, width});
  }
}

// A few rows of `a` stay in the first-level cache while the panels pass by, so `a` and `out` stream through memory.
template <class T>
void multiply_packed(const Matrix<T>& a, const T* panels, const Matrix<T>& out, const Matrix<T>& start) {
  constexpr Index width = panel_width<T>;
  static const Index run = getenv("RUN") ? atoi(getenv("RUN")) : 24;
  for (Index row = 0; row < out.rows;) {
    const Index rows = out.rows - row < run + 6 ? out.rows - row : run;
    for (Index first = 0; first < out.columns; first += width) {
      const Index count = std::min(width, out.columns - first);
      multiply_panel<T>({a.some_rows(row, rows),
                         {const_cast<T*>(panels) + first * a.columns, a.columns, count, width},
                         out.some_rows(row, rows).some_columns(first, count),
                         start.some_rows(row, rows).some_columns(first, count)});
    }
    row += rows;
  }
}

}  // namespace

template <class T>
void multiply(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, const Matrix<T>& start) {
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

template <class T>
void multiply_padded(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, const Matrix<T>& start) {
  for (Index first = 0; first < out.columns; first += panel_width<T>) {
    const Index count = std::min(panel_width<T>, out.columns - first);
    multiply_panel<T>(
        {a, b.some_columns(first, count), out.some_columns(first, count), start.some_columns(first, count)});
  }
}

template void multiply_padded(const Matrix<float>&, const Matrix<float>&, const Matrix<float>&, const Matrix<float>&);
template void multiply_padded(const Matrix<double>&, const Matrix<double>&, const Matrix<double>&,
                              const Matrix<double>&);
template void multiply(const Matrix<float>&, const Matrix<float>&, const Matrix<float>&, const Matrix<float>&);
template void multiply(const Matrix<double>&, const Matrix<double>&, const Matrix<double>&, const Matrix<double>&);

void add_products(InstructionSet& set) {
  for_both_types(set, []<class T>(Routines<T>& routines) {
    routines.copy = copy<T>;
    routines.multiply = multiply<T>;
    routines.pack = pack<T>;
    routines.multiply_packed = multiply_packed<T>;
    routines.panel_width = panel_width<T>;
  });
}

}  // namespace pairgrad::kernels::PAIRGRAD_SET
