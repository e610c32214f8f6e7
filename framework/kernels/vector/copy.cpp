#include "simd.hpp"

namespace pairgrad::kernels::PAIRGRAD_SET {
namespace {

// How many lines are turned at once: as groups of four, side by side, since shuffles within such a group are cheap.
template <class T>
constexpr Index turned_lines = lanes<T> >= 8 ? 8 : 4;

// Turns lines of four values into four rows.
template <class T, std::size_t... I>
[[gnu::always_inline]] inline void turn(const T* from, Index from_stride, T* to, Index to_stride,
                                        std::index_sequence<I...> /*lanes*/) {
  constexpr std::size_t n = sizeof...(I);
  typename Shuffleable<T, n>::Type in[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    typename Shuffleable<T, 4>::Type near, far;
    std::memcpy(&near, from + i * from_stride, sizeof near);
    std::memcpy(&far, from + (i + n - 4) * from_stride, sizeof far);
    in[i] = __builtin_shufflevector(near, far, I...);
  }
  const auto low = [](auto a, auto b) { return __builtin_shufflevector(a, b, (I / 4 * 4 + I % 4 / 2 + I % 2 * n)...); };
  const auto high = [](auto a, auto b) {
    return __builtin_shufflevector(a, b, (I / 4 * 4 + I % 4 / 2 + I % 2 * n + 2)...);
  };
  const auto store = [&](int i, auto row) { std::memcpy(to + i * to_stride, &row, sizeof row); };
  store(0, low(low(in[0], in[2]), low(in[1], in[3])));
  store(1, high(low(in[0], in[2]), low(in[1], in[3])));
  store(2, low(high(in[0], in[2]), high(in[1], in[3])));
  store(3, high(high(in[0], in[2]), high(in[1], in[3])));
}

template <class T>
void copy_one_by_one(const Matrix<T> from, const Matrix<T> to) {
  for (Index i = 0; i < to.rows; ++i) {
    for (Index j = 0; j < to.columns; ++j) to.row(i)[j * to.column_stride] = from.row(i)[j * from.column_stride];
  }
}

// With a constant step the compiler loads whole vectors and shuffles them.
template <Index Step, class T>
void copy_by_steps(const Matrix<T> from, const Matrix<T> to) {
  for (Index i = 0; i < to.rows; ++i) {
    const T* in = from.row(i);
    T* out = to.row(i);
    for (Index j = 0; j < to.columns; ++j) out[j] = in[j * Step];
  }
}

// `from` is dense along its rows' index, and `to` along its columns'.
template <class T>
[[gnu::flatten]] void copy_transposing(const Matrix<T> from, const Matrix<T> to) {
  const Index rows = to.rows / 4 * 4;
  constexpr Index step = turned_lines<T>;
  const Index columns = to.columns / step * step;
  const auto square = [&](Index i, Index j) {
    turn(from.data + i + j * from.column_stride, from.column_stride, to.row(i) + j, to.row_stride,
         std::make_index_sequence<step>{});
  };
  // Lines that lie far apart often share a cache set, so that side is walked four lines at a time.
  constexpr Index run = 64;
  if (to.row_stride > from.column_stride) {
    for (Index first = 0; first < columns; first += run) {
      for (Index i = 0; i < rows; i += 4) {
        for (Index j = first; j < std::min(columns, first + run); j += step) square(i, j);
      }
    }
  } else {
    for (Index first = 0; first < rows; first += run) {
      for (Index j = 0; j < columns; j += step) {
        for (Index i = first; i < std::min(rows, first + run); i += 4) square(i, j);
      }
    }
  }
  if (rows < to.rows) copy_one_by_one(from.some_rows(rows, to.rows - rows), to.some_rows(rows, to.rows - rows));
  if (const Index rest = to.columns - columns; rest > 0) {
    copy_one_by_one(from.some_columns(columns, rest).transposed(), to.some_columns(columns, rest).transposed());
  }
}

// A bool is a byte of 0 or 1 here, for which the compiler vectorises a loop.
template <class To, class From>
[[gnu::noinline, gnu::flatten]] void convert_rows(const Block& block) {
  const Matrix<To> to = block.matrix<To>(0);
  const Matrix<From> from = block.matrix<From>(1);
  const auto converted = [](From value) { return sizeof(To) == 1 ? To(value != 0) : static_cast<To>(value); };
  for (Index i = 0, columns = to.columns; i < to.rows; ++i) {
    const From* in = from.row(i);
    To* out = to.row(i);
    if (from.column_stride == 1 && to.column_stride == 1) {
      for (Index j = 0; j < columns; ++j) out[j] = converted(in[j]);
    } else {
      for (Index j = 0; j < columns; ++j) out[j * to.column_stride] = converted(in[j * from.column_stride]);
    }
  }
}

template <class To>
constexpr std::array conversions_to{convert_rows<To, std::uint8_t>, convert_rows<To, Index>, convert_rows<To, float>,
                                    convert_rows<To, double>};

[[gnu::flatten]] void convert(DType to, DType from, const Block& block) {
  if (to == from && to == DType::float32) return copy(block.matrix<float>(1), block.matrix<float>(0));
  if (to == from && to != DType::boolean) return copy(block.matrix<double>(1), block.matrix<double>(0));  // Any 8 bytes
  static constexpr std::array table{conversions_to<std::uint8_t>, conversions_to<Index>, conversions_to<float>,
                                    conversions_to<double>};
  table[static_cast<int>(to)][static_cast<int>(from)](block);
}

}  // namespace

void add_conversions(InstructionSet& set) { set.convert = convert; }

template <class T>
void copy(const Matrix<T>& from, const Matrix<T>& to) {
  if (to.column_stride == 1 && from.column_stride == 1) {
    for (Index i = 0, rows = to.rows, columns = to.columns; i < rows; ++i) {
      const T* in = from.row(i);
      T* out = to.row(i);
      for_each_vector<T>(columns, [&](Index j, auto part) { part.store(out + j, part.load(in + j)); });
    }
  } else if (to.column_stride == 1 && from.column_stride == 0) {
    for (Index i = 0; i < to.rows; ++i) {
      for_each_vector<T>(to.columns, [value = Vec<T>(*from.row(i)), out = to.row(i)](Index j, auto part) {
        part.store(out + j, value);
      });
    }
  } else if (to.column_stride == 1 && from.column_stride == -1) {
    copy_by_steps<-1>(from, to);
  } else if (to.column_stride == 1 && from.row_stride == 1) {
    copy_transposing(from, to);
  } else if (to.column_stride == 1 && from.column_stride == 2) {
    copy_by_steps<2>(from, to);
  } else if (to.column_stride == 1 && from.column_stride == 3) {
    copy_by_steps<3>(from, to);
  } else {
    copy_one_by_one(from, to);
  }
}

template void copy(const Matrix<float>&, const Matrix<float>&);
template void copy(const Matrix<double>&, const Matrix<double>&);

}  // namespace pairgrad::kernels::PAIRGRAD_SET
