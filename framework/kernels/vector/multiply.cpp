// One matrix product. BLAS repacks both operands on every call, which costs too much on a tile, so cache-sized products
// run here: `a` is read in place, and `b` is packed in narrow panels, if at all.
#include "simd.hpp"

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
  Lookahead* lookahead;
};

std::uintptr_t address_of(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

[[gnu::always_inline]] inline void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

// A product's walk through the lookahead, at a rate that the memory keeps up with.
class Fetcher {
 public:
  Fetcher(Lookahead& upcoming, const void* in_cache) : upcoming_(upcoming), idle_(address_of(in_cache)) { aim(); }

  void fetch() {
    prefetch(next_);
    next_ += step_;
  }
  void move_on() {
    if (next_ < end_) return;
    Lookahead::Range& range = upcoming_.ranges[upcoming_.first];
    range.start += range.stride;
    if (--range.rows == 0) ++upcoming_.first;
    if (!upcoming_.is_empty()) upcoming_.next = upcoming_.ranges[upcoming_.first].start;
    aim();
  }
  void stop() { upcoming_.next = next_; }

 private:
  void aim() {
    const bool is_idle = upcoming_.is_empty();
    const Lookahead::Range& range = upcoming_.ranges[is_idle ? 0 : upcoming_.first];
    next_ = is_idle ? idle_ : upcoming_.next;
    end_ = is_idle ? idle_ + 1 : range.start + range.bytes;
    step_ = is_idle ? 0 : 32;
  }

  Lookahead& upcoming_;
  std::uintptr_t idle_;
  std::uintptr_t next_ = 0;
  std::uintptr_t end_ = 0;
  Index step_ = 0;
};

// A walk through the next panel of `b`, spread over the product with this one. Large weights come from memory, in lines
// too short for the processor to fetch ahead by itself.
class PanelFetcher {
 public:
  template <class T>
  PanelFetcher(Matrix<T> panel, Index fetches) {
    if (panel.column_stride != 1) panel = panel.transposed();
    line_ = address_of(panel.data);
    stride_ = panel.row_stride * sizeof(T);
    bytes_ = panel.columns * sizeof(T) + ((line_ | stride_) % 64 == 0 ? 0 : 64);
    step_ = std::min<Index>(64, divide_up(panel.rows * bytes_, 2 * fetches));
  }

  void fetch() {
    unrolled<2>([&](auto /*i*/) {
      prefetch(line_ + offset_);
      offset_ += step_;
    });
    if (offset_ < bytes_) return;
    offset_ = 0;
    line_ += stride_;
  }

 private:
  std::uintptr_t line_;
  Index stride_, bytes_, step_;
  Index offset_ = 0;
};

// Keeps Rows x Vectors sums in registers through the whole depth. `last` moves each row's last vector.
// It can pack `b` into `b_copy` on the way, at no cost.
template <class T, int Rows, int Vectors, class Lanes, class Fetch, class Copy = std::nullptr_t>
[[gnu::always_inline]] inline void multiply_strip(const Product<T>& p, Index first, Lanes last, const Fetch& fetch,
                                                  Copy b_copy = nullptr) {
  constexpr AllLanes<T> whole;
  const auto each_sum = [&](const auto& visit) {
    unrolled<Rows>([&](auto i) {
      unrolled<Vectors - 1>([&](auto v) { visit(i, v, whole); });
      visit(i, std::integral_constant<int, Vectors - 1>{}, last);
    });
  };
  Vec<T> sums[Rows][Vectors];
  each_sum([&](auto i, auto v, auto /*part*/) { sums[i][v] = Vec<T>(0); });
  const T* a = p.a.row(first);
  const T* b = p.b.data;
  const auto add_term = [&] {
    Vec<T> b_row[Vectors];
    unrolled<Vectors>([&](auto v) { b_row[v] = whole.load(b + v * lanes<T>); });
    unrolled<Rows>([&](auto i) {
      const Vec<T> a_value(a[i * p.a.row_stride]);
      unrolled<Vectors>([&](auto v) { sums[i][v] = xsimd::fma(a_value, b_row[v], sums[i][v]); });
    });
    if constexpr (!std::is_null_pointer_v<Copy>) {
      unrolled<Vectors>([&](auto v) { whole.store(b_copy + v * lanes<T>, b_row[v]); });
      b_copy += Vectors * lanes<T>;
    }
    a += p.a.column_stride;
    b += p.b.row_stride;
  };
  if (p.a.columns % 2 != 0) add_term();
#pragma GCC unroll 1
  for (Index k = p.a.columns / 2; k > 0; --k) {
    if constexpr (Vectors > 1) fetch();
    add_term();
    add_term();
  }
  if (p.start.data)
    each_sum([&](auto i, auto v, auto part) { sums[i][v] += part.load(p.start.row(first + i) + v * lanes<T>); });
  each_sum([&](auto i, auto v, auto part) { part.store(p.out.row(first + i) + v * lanes<T>, sums[i][v]); });
}

// Covers the rows with strips as tall as the registers allow, then with ever shorter ones.
template <class T, int Vectors, int Rows = (Vectors == 1 ? 8 : 6), class Lanes>
[[gnu::noinline, gnu::flatten]] void multiply_strips(const Product<T>& product, Index first, Lanes last) {
  const Product<T> p = product;  // A copy that stores to `out` cannot alias.
  Fetcher fetcher(*p.lookahead, p.b.data);
  // Eight rows run faster as 4 + 4 than as 6 + 2.
  for (; p.out.rows - first >= Rows && !(Rows == 6 && p.out.rows - first == 8); first += Rows) {
    multiply_strip<T, Rows, Vectors>(p, first, last, [&] { fetcher.fetch(); });
    fetcher.move_on();
  }
  fetcher.stop();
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
[[gnu::noinline, gnu::flatten]] void multiply_first_rows(const Product<T> p, T* b_copy) {
  multiply_strip<T, 4, panel_vectors>(
      p, 0, AllLanes<T>{}, [] {}, b_copy);
}

// The product with a panel of full width. Its strips of six rows fetch the `next` panel, and their own part of `out`.
template <class T>
[[gnu::noinline, gnu::flatten]] void multiply_fetching(const Product<T>& product, const Matrix<T>& next) {
  const Product<T> p = product;
  const Index tall = p.out.rows % 6 == 2 ? p.out.rows - 8 : p.out.rows / 6 * 6;
  PanelFetcher fetcher(next, std::max<Index>(1, tall / 6 * (p.a.columns / 2)));
  for (Index first = 0; first < tall; first += 6) {
    unrolled<6>([&](auto i) {
      unrolled<panel_vectors>([&](auto v) { prefetch(address_of(p.out.row(first + i) + v * lanes<T>)); });
    });
    multiply_strip<T, 6, panel_vectors>(p, first, AllLanes<T>{}, [&] { fetcher.fetch(); });
  }
  if (tall < p.out.rows) multiply_strips<T, panel_vectors, 4>(product, tall, AllLanes<T>{});
}

// `later` holds the rows of `b` that the next call will take, if any.
template <class T>
void multiply_in_panels(const Product<T>& p, const Matrix<T>& later) {
  constexpr Index width = panel_width<T>;
  alignas(64) std::array<T, panel_depth * width> packed;
  // Rows that lie a multiple of 256 bytes apart crowd into a few sets of the first-level cache.
  const bool crowds = p.b.row_stride * sizeof(T) % 256 == 0 && p.b.rows > 32 && p.a.rows > 16;
  for (Index first = 0; first < p.out.columns; first += width) {
    const Index count = std::min(width, p.out.columns - first);
    const Matrix<T> panel = p.b.some_columns(first, count);
    Product<T> part{p.a, panel, p.out.some_columns(first, count), p.start.some_columns(first, count), p.lookahead};
    const Matrix<T> copied{packed.data(), panel.rows, count, width};
    if (crowds && count == width && panel.column_stride == 1) {
      multiply_first_rows(part, packed.data());
      const auto rest = [&](const Matrix<T>& x) { return x.some_rows(4, x.rows - 4); };
      part = {rest(part.a), copied, rest(part.out), rest(part.start), p.lookahead};
    } else if (const bool ragged = count % lanes<T> != 0; ragged || crowds || panel.column_stride != 1) {
      if (ragged) std::memset(packed.data(), 0, panel.rows * width * sizeof(T));
      copy(panel, copied);
      part.b = copied;
    }
    const Index rest = p.out.columns - first - count;
    const Matrix<T> next = rest > 0 ? p.b.some_columns(first + count, std::min(width, rest))
                                    : later.some_columns(0, std::min(width, later.columns));
    if (count == width && next.rows > 32 && part.out.rows >= 6 && p.lookahead->is_empty()) {
      multiply_fetching(part, next);
    } else {
      multiply_panel<T>(part);
    }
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

// A run of rows of `a` stays in the second-level cache while the panels pass by.
template <class T>
void multiply_packed(const Matrix<T>& a, const T* panels, const Matrix<T>& out, const Matrix<T>& start) {
  constexpr Index width = panel_width<T>;
  Lookahead& upcoming = lookahead();
  const Index run = std::clamp<Index>(24576 / a.columns / 24, 1, 32) * 24;
  for (Index row = 0; row < out.rows;) {
    const Index rows = out.rows - row < run + 6 ? out.rows - row : run;
    for (Index first = 0; first < out.columns; first += width) {
      const Index count = std::min(width, out.columns - first);
      multiply_panel<T>({a.some_rows(row, rows),
                         {const_cast<T*>(panels) + first * a.columns, a.columns, count, width},
                         out.some_rows(row, rows).some_columns(first, count),
                         start.some_rows(row, rows).some_columns(first, count),
                         &upcoming});
    }
    row += rows;
  }
}

// A matrix with dense rows times a dense vector. Each row is a dot product, where a strip would use one lane.
template <class T>
[[gnu::noinline, gnu::flatten]] void multiply_by_vector(const Matrix<T> a, const T* b, const Matrix<T> out,
                                                        const Matrix<T> start) {
  for (Index i = 0; i < a.rows; ++i) {
    Vec<T> sums[4] = {Vec<T>(0), Vec<T>(0), Vec<T>(0), Vec<T>(0)};
    for_each_group<T>(a.columns, [&, row = a.row(i)](Index j, auto part, auto count) {
      unrolled<count>([&](auto k) {
        sums[k] = xsimd::fma(part.load(row + j + k * lanes<T>), part.load(b + j + k * lanes<T>), sums[k]);
      });
    });
    *out.row(i) =
        first_lane(sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))) + (start.data ? *start.row(i) : 0);
  }
}

}  // namespace

template <class T>
void multiply(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, const Matrix<T>& start) {
  if (a.columns >= 16 && a.column_stride == 1 && b.row_stride == 1) {
    if (out.columns == 1) return multiply_by_vector(a, b.data, out, start);
    if (out.rows == 1) return multiply_by_vector(b.transposed(), a.data, out.transposed(), start.transposed());
  }
  if (out.columns == 1 && out.rows > 1 && a.row_stride == 1 && out.row_stride == 1 &&
      (!start.data || start.row_stride == 1)) {
    return multiply<T>(b.transposed(), a.transposed(), out.transposed(), start.transposed());  // A row fills the lanes.
  }
  // A run of rows of `a` stays in the second-level cache while the panels of `b` pass by. Each run packs them
  // anew, so the runs are of equal length rather than leaving a short one.
  const Index total_depth = a.columns;
  const Index depth = divide_up(total_depth, std::max<Index>(1, divide_up(total_depth, panel_depth)));
  const Index runs = divide_up(out.rows * std::max<Index>(depth, 32), 320 * panel_depth);
  const Index run = runs > 1 ? divide_up(out.rows, 24 * runs) * 24 : out.rows;
  for (Index first = 0; first < out.rows; first += run) {
    const Index rows = std::min(run, out.rows - first);
    Index k = 0;
    do {  // Once even at depth 0, which writes `start` or zeros.
      const Index count = std::min(depth, total_depth - k);
      const Index next = k + count < total_depth ? k + count : 0;
      const bool is_last = next == 0 && first + rows == out.rows;
      multiply_in_panels<T>({a.some_rows(first, rows).some_columns(k, count), b.some_rows(k, count),
                             out.some_rows(first, rows), (k == 0 ? start : out).some_rows(first, rows), &lookahead()},
                            b.some_rows(next, is_last ? 0 : std::min(depth, total_depth - next)));
      k += count;
    } while (k < total_depth);
  }
}

template <class T>
void multiply_padded(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, const Matrix<T>& start) {
  Lookahead& upcoming = lookahead();
  for (Index first = 0; first < out.columns; first += panel_width<T>) {
    const Index count = std::min(panel_width<T>, out.columns - first);
    multiply_panel<T>(
        {a, b.some_columns(first, count), out.some_columns(first, count), start.some_columns(first, count), &upcoming});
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
