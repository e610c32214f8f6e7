#pragma once

// The sources in this folder are compiled once for each instruction set, into the namespace PAIRGRAD_SET. The linker
// would merge any function that they share with other code, so they use nothing that is not inlined; a test checks
// that.
#define PAIRGRAD_JOIN(a, b) a##b
#define PAIRGRAD_XSIMD(set) PAIRGRAD_JOIN(pairgrad_xsimd_, set)
#define xsimd PAIRGRAD_XSIMD(PAIRGRAD_SET)  // NOLINT(readability-identifier-naming)
#include <array>
#include <bit>
#include <cstring>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "../routines.hpp"

namespace pairgrad::kernels::PAIRGRAD_SET {

/// One vector register of T.
template <class T>
using Vec = xsimd::batch<T>;

template <class V>
V square_root(V x) {
#ifdef __aarch64__
  // xsimd only estimates it there in float32, and gives NaN for an infinity.
  if constexpr (std::is_same_v<V, Vec<float>>) return vsqrtq_f32(x);
#endif
  return xsimd::sqrt(x);
}

template <class T>
constexpr Index lanes = Vec<T>::size;

/// Calls step(0) ... step(Count - 1) with constants, so that arrays which they index can live in registers.
template <int Count, class Step>
[[gnu::always_inline]] inline void unrolled(const Step& step) {
  if constexpr (Count > 0) {
    unrolled<Count - 1>(step);
    step(std::integral_constant<int, Count - 1>{});
  }
}

/// Moves whole vectors.
template <class T>
struct AllLanes {
  Vec<T> load(const T* from) const { return Vec<T>::load_unaligned(from); }
  void store(T* to, Vec<T> value) const { value.store_unaligned(to); }
  Vec<T> pad(Vec<T> value, T /*filler*/) const { return value; }
};

/// Moves the first lanes of a vector without touching the memory behind them, which reads as zero.
template <class T>
class FirstLanes {
 public:
  explicit FirstLanes(Index count) : count_(count), used_(lane_numbers() < Vec<T>(static_cast<T>(count))) {}

  Vec<T> load(const T* from) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps(used_, from);
    if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd(used_, from);
#elif defined(__AVX__)
    if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(from, _mm256_castps_si256(used_));
    if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(from, _mm256_castpd_si256(used_));
#else
    std::array<T, lanes<T>> values{};
    for (Index i = 0; i < lanes<T>; ++i) values[i] = i < count_ ? from[i] : T{};
    return Vec<T>::load_unaligned(values.data());
#endif
  }

  void store(T* to, Vec<T> value) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_mask_storeu_ps(to, used_, value);
    if constexpr (sizeof(T) == 8) return _mm512_mask_storeu_pd(to, used_, value);
#endif
    // In pieces of falling size, because AVX2's masked stores are slow on AMD's processors.
    std::array<T, lanes<T>> values;
    value.store_unaligned(values.data());
    const T* from = values.data();
#pragma GCC unroll 5
    for (Index piece = lanes<T>; piece > 0; piece /= 2) {
      if ((count_ & piece) == 0) continue;
      std::memcpy(to, from, piece * sizeof(T));
      to += piece;
      from += piece;
    }
  }

  /// `value`, with `filler` in the unused lanes.
  Vec<T> pad(Vec<T> value, T filler) const { return xsimd::select(used_, value, Vec<T>(filler)); }

 private:
  static Vec<T> lane_numbers() {
    static constexpr std::array<T, 16> numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return Vec<T>::load_unaligned(numbers.data());
  }

  Index count_;
  xsimd::batch_bool<T> used_;
};

/// Calls step(i, lanes) for each vector of a run of `count` values; `lanes` loads and stores it.
template <class T, class Step>
[[gnu::always_inline]] inline void for_each_vector(Index count, const Step& step) {
  Index i = 0;
  for (; i + lanes<T> <= count; i += lanes<T>) step(i, AllLanes<T>{});
  if (i < count) step(i, FirstLanes<T>(count - i));
}

/// The same, but calls step(i, lanes, vectors) for several whole vectors at a time while it can.
template <class T, class Step>
[[gnu::always_inline]] inline void for_each_group(Index count, const Step& step) {
  Index i = 0;
  for (; i + 4 * lanes<T> <= count; i += 4 * lanes<T>) step(i, AllLanes<T>{}, std::integral_constant<int, 4>{});
  for_each_vector<T>(count - i, [&](Index j, auto part) { step(i + j, part, std::integral_constant<int, 1>{}); });
}

/// The compiler's own vector type, which can be shuffled by any constant pattern.
template <class T, std::size_t Count>
struct Shuffleable {
  using Type [[gnu::vector_size(Count * sizeof(T))]] = T;
};

/// Lane i of the result is lane `Pick{}(i)` of `a` followed by `b`.
template <class Pick, class T>
[[gnu::always_inline]] inline Vec<T> shuffled(Vec<T> a, Vec<T> b) {
  using Raw = typename Shuffleable<T, lanes<T>>::Type;
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return std::bit_cast<Vec<T>>(
        __builtin_shufflevector(std::bit_cast<Raw>(a), std::bit_cast<Raw>(b), Pick{}(Lane)...));
  }
  (std::make_integer_sequence<int, lanes<T>>{});
}

template <int Distance>
struct Partner {
  constexpr int operator()(int lane) const { return lane ^ Distance; }
};

/// Combines the lanes that lie a multiple of `Least` apart, leaving the result in each.
template <int Least = 1, class T, class Combine>
Vec<T> fold(Vec<T> value, const Combine& combine) {
  if constexpr (Least >= lanes<T>) {
    return value;
  } else {
    return fold<2 * Least>(combine(value, shuffled<Partner<Least>>(value, value)), combine);
  }
}

// Lanes from `a` and from `b` in turns of `Distance`: in place, or from the other turn.
template <int Lanes, int Distance, int Crossed>
struct Alternating {
  constexpr int operator()(int lane) const {
    return ((lane & Distance) != 0 ? Lanes : 0) + (lane ^ Crossed * Distance);
  }
};

template <int Row>
struct InEachFour {
  constexpr int operator()(int lane) const { return lane / 4 * 4 + Row; }
};

/// Lane i of the result combines all lanes of values[i % Count]. Count is a power of two, and at most the lanes.
template <int Count, class T, class Combine>
[[gnu::always_inline]] inline Vec<T> folded_together(const Vec<T>* values, const Combine& combine) {
  const auto merged = [&]<int Size>(const auto& self, const Vec<T>* some, std::integral_constant<int, Size> /*size*/) {
    if constexpr (Size == 1) {
      return some[0];
    } else {
      const Vec<T> a = self(self, some, std::integral_constant<int, Size / 2>{});
      const Vec<T> b = self(self, some + Size / 2, std::integral_constant<int, Size / 2>{});
      return combine(shuffled<Alternating<lanes<T>, Size / 2, 0>>(a, b),
                     shuffled<Alternating<lanes<T>, Size / 2, 1>>(a, b));
    }
  };
  return fold<Count>(merged(merged, values, std::integral_constant<int, Count>{}), combine);
}

/// Replaces each of the vectors with `then` of its lanes combined, in every lane. Four share most of that work.
template <int Count, class T, class Combine, class Then>
[[gnu::always_inline]] inline void fold_each(Vec<T>* values, const Combine& combine, const Then& then) {
  if constexpr (Count == 4 && lanes<T> >= 4) {
    const Vec<T> all = then(folded_together<4>(values, combine));
    values[0] = shuffled<InEachFour<0>>(all, all);
    values[1] = shuffled<InEachFour<1>>(all, all);
    values[2] = shuffled<InEachFour<2>>(all, all);
    values[3] = shuffled<InEachFour<3>>(all, all);
  } else {
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) values[i] = then(fold(values[i], combine));
  }
}

template <int Count, class T, class Then>
[[gnu::always_inline]] inline void sum_each(Vec<T>* values, const Then& then) {
  fold_each<Count>(
      values, [](Vec<T> a, Vec<T> b) { return a + b; }, then);
}

template <class T>
Vec<T> sum_of_lanes(Vec<T> value) {
  return fold(value, [](Vec<T> a, Vec<T> b) { return a + b; });
}

/// May drop a NaN.
template <class T>
Vec<T> max_of_lanes(Vec<T> value) {
  return fold(value, [](Vec<T> a, Vec<T> b) { return xsimd::max(a, b); });
}

template <class T>
T first_lane(Vec<T> value) {
  return std::bit_cast<typename Shuffleable<T, lanes<T>>::Type>(value)[0];
}

/// Each source fills in its part of the table.
void add_products(InstructionSet& set);
void add_layer_norm(InstructionSet& set);
void add_softmax(InstructionSet& set);
void add_reductions(InstructionSet& set);
void add_attention(InstructionSet& set);
void add_conversions(InstructionSet& set);
void add_updates(InstructionSet& set);

template <class Fill>
[[gnu::always_inline]] inline void for_both_types(InstructionSet& set, const Fill& fill) {
  fill(set.of_float);
  fill(set.of_double);
}

template <class T>
void copy(const Matrix<T>& from, const Matrix<T>& to);
template <class T>
void multiply(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, const Matrix<T>& start);
/// The same for a `b` that lies well in the cache as it is, and whose dense rows can be read in whole vectors.
template <class T>
void multiply_padded(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, const Matrix<T>& start);

}  // namespace pairgrad::kernels::PAIRGRAD_SET
