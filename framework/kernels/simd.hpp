#pragma once

// Under a name of our own, no instantiation is shared with user code that was built for another instruction set.
#define xsimd pairgrad_xsimd  // NOLINT(readability-identifier-naming)
#include <array>
#include <bit>
#include <cstring>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "pairgrad/framework/kernels/shape.hpp"

namespace pairgrad::kernels {

/// One vector register of T.
template <class T>
using Vec = xsimd::batch<T>;

template <class T>
constexpr Index lanes = Vec<T>::size;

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
    std::copy_n(from, count_, values.data());
    return Vec<T>::load_unaligned(values.data());
#endif
  }

  // In pieces of falling size, because masked stores are slow on AMD's processors.
  void store(T* to, Vec<T> value) const {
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

/// The compiler's own vector type, which can be shuffled by any constant pattern.
template <class T, std::size_t Count>
struct Shuffleable {
  using Type [[gnu::vector_size(Count * sizeof(T))]] = T;
};

/// Combines all lanes, leaving the result in each.
template <class T, class Combine, std::size_t Distance = lanes<T> / 2>
Vec<T> fold(Vec<T> value, const Combine& combine) {
  if constexpr (Distance == 0) {
    return value;
  } else {
    const auto partners = [&]<std::size_t... Lane>(std::index_sequence<Lane...>) {
      const auto raw = std::bit_cast<typename Shuffleable<T, lanes<T>>::Type>(value);
      return std::bit_cast<Vec<T>>(__builtin_shufflevector(raw, raw, (Lane ^ Distance)...));
    }
    (std::make_index_sequence<lanes<T>>{});
    return fold<T, Combine, Distance / 2>(combine(value, partners), combine);
  }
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

}  // namespace pairgrad::kernels
