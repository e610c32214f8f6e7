#pragma once

#include <cmath>
#include <limits>

#include "pairgrad/framework/kernels/simd.hpp"

// Element-wise functions of vectors, where xsimd's own are slow, drop a NaN or fail at the ends of the range.
namespace pairgrad::kernels {

/// condition ? yes : no, for vectors and for plain integers.
template <class Condition, class V>
V choose(Condition condition, V yes, V no) {
  if constexpr (std::is_arithmetic_v<V>) {
    return condition ? yes : no;
  } else {
    return xsimd::select(condition, yes, no);
  }
}

/// 1 where the condition holds, else 0.
template <class V, class Condition>
V indicator(Condition condition) {
  return choose(condition, V(1), V(0));
}

/// The larger of the two, or NaN if either is.
template <class V>
V larger(V a, V b) {
  return choose(a >= b, a, choose(a == a, b, a));  // NOLINT(misc-redundant-expression): false for NaN
}

template <class V>
V smaller(V a, V b) {
  return choose(a <= b, a, choose(a == a, b, a));  // NOLINT(misc-redundant-expression): false for NaN
}

/// Applies a scalar function to each lane.
template <class F, class V, class... Others>
V lane_by_lane(const F& f, V x, Others... others) {
  using Values = std::array<typename V::value_type, V::size>;
  Values result;
  for (std::size_t i = 0; i < V::size; ++i)
    result[i] = f(std::bit_cast<Values>(x)[i], std::bit_cast<Values>(others)[i]...);
  return V::load_unaligned(result.data());
}

/// Below this, exp leaves the normal numbers.
template <class T>
constexpr T exp_floor = sizeof(T) == 4 ? -87 : -708;

/// exp(x) for x <= 0, and exactly 0 below `floor`, since denormal numbers are slow.
template <class T>
[[gnu::always_inline]] inline Vec<T> exp_of_negative(Vec<T> x, T floor = exp_floor<T>) {
  using V = Vec<T>;
  const auto vanishes = x < V(floor);
  if constexpr (sizeof(T) == 8) {
    return choose(vanishes, V(0), xsimd::exp(choose(vanishes, V(0), x)));
  } else {
    // x = n ln 2 + r. Adding 1.5 * 2^23 rounds n into the low bits, where 127 more makes it an exponent field.
    const V rounder(12582912.0F + 127.0F);
    const V shifted = xsimd::fma(x, V(1.44269504F), rounder);
    const V n = shifted - rounder;
    const V r = xsimd::fma(n, V(2.12194440e-4F), xsimd::fma(n, V(-0.693359375F), x));
    // A minimax fit of exp on |r| <= ln 2 / 2, with relative error 3e-9.
    V series(1.38144672e-3F);
#pragma GCC unroll 6
    for (const float term : {8.36878084e-3F, 4.16683927e-2F, 0.166665196F, 0.499999940F, 1.0F, 1.0F}) {
      series = xsimd::fma(series, r, V(term));
    }
    const V power_of_two = std::bit_cast<V>(std::bit_cast<Vec<std::int32_t>>(shifted) << 23);
    return choose(vanishes, V(0), series * power_of_two);
  }
}

template <class T>
[[gnu::always_inline]] inline Vec<T> logistic(Vec<T> x) {
  const Vec<T> decay = exp_of_negative(-xsimd::abs(x));
  return choose(x >= Vec<T>(0), Vec<T>(1), decay) / (Vec<T>(1) + decay);
}

/// log(1 + exp(x))
template <class T>
Vec<T> soft_positive_part(Vec<T> x) {
  return larger(x, Vec<T>(0)) + xsimd::log1p(exp_of_negative(-xsimd::abs(x)));
}

template <class T>
Vec<T> exponential(Vec<T> x) {
  if (xsimd::all(xsimd::abs(x) < Vec<T>(-exp_floor<T> - 1))) return xsimd::exp(x);
  return lane_by_lane([](T value) { return std::exp(value); }, x);
}

template <class T>
Vec<T> logarithm(Vec<T> x) {
  using Limits = std::numeric_limits<T>;
  if (xsimd::all(x >= Vec<T>(Limits::min()) && x <= Vec<T>(Limits::max()))) return xsimd::log(x);
  return lane_by_lane([](T value) { return std::log(value); }, x);
}

}  // namespace pairgrad::kernels
