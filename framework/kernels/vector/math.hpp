#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "simd.hpp"

// Element-wise functions of vectors, where xsimd's own are slow, drop a NaN or fail at the ends of the range.
namespace pairgrad::kernels::PAIRGRAD_SET {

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

/// `value`, but zero where the condition holds.
template <class T>
[[gnu::always_inline]] inline Vec<T> zero_where(xsimd::batch_bool<T> condition, Vec<T> value) {
#if defined(__AVX512F__) || !defined(__SSE2__)
  return xsimd::select(condition, Vec<T>(0), value);
#else
  return value & ~std::bit_cast<Vec<T>>(condition);  // Cheaper than a blend
#endif
}

/// a > b ? a : b, which is one instruction on x86. It gives `b` if either is NaN.
template <class T>
[[gnu::always_inline]] inline Vec<T> if_above(Vec<T> a, Vec<T> b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_max_ps(a, b);
#elif defined(__AVX__)
  if constexpr (sizeof(T) == 4) return _mm256_max_ps(a, b);
#endif
  return choose(a > b, a, b);
}

/// Replaces each of some vectors x <= 0 with exp(x), with an error like that of rounding x. Below about 2^-Range, for
/// float32, it gives exactly 0, since denormal numbers are slow. The vectors go through each step together, or the
/// processor would wait for one's long chain of arithmetic.
template <int Count, int Range = 126, class T>
[[gnu::always_inline]] inline void exp_each(Vec<T>* x) {
  using V = Vec<T>;
  if constexpr (sizeof(T) == 8) {
    const V floor(-5.6 * Range);
    unrolled<Count>([&](auto i) { x[i] = zero_where(x[i] < floor, xsimd::exp(zero_where(x[i] < floor, x[i]))); });
  } else {
    // x / ln 2 = n + r. Adding 1.5 * 2^23 rounds n into the low bits, where they become an exponent field that is 0 at
    // the floor. The series makes up for that field's bias.
    const V rounder(12582912.0F + Range);
    constexpr auto bias = static_cast<float>(Index{1} << (127 - Range));
    V shifted[Count], series[Count];
    unrolled<Count>([&](auto i) { x[i] = if_above(V(-0.69314718F * Range), x[i]); });
    unrolled<Count>([&](auto i) { shifted[i] = xsimd::fma(x[i], V(1.44269504F), rounder); });
    unrolled<Count>([&](auto i) { x[i] = xsimd::fma(x[i], V(1.44269504F), rounder - shifted[i]); });
    // A minimax fit of 2^r on |r| <= 1/2, with relative error 1e-7.
    constexpr std::array terms{0.00132647333F, 0.00967151264F, 0.0555073372F, 0.240222421F, 0.693146978F, 1.0F};
    unrolled<Count>([&](auto i) { series[i] = V(bias * terms[0]); });
    unrolled<5>([&](auto k) {
      unrolled<Count>([&](auto i) { series[i] = xsimd::fma(series[i], x[i], V(bias * terms[k + 1])); });
    });
    unrolled<Count>(
        [&](auto i) { x[i] = series[i] * std::bit_cast<V>(std::bit_cast<Vec<std::int32_t>>(shifted[i]) << 23); });
  }
}

template <class T>
[[gnu::always_inline]] inline Vec<T> exp_of_negative(Vec<T> x) {
  exp_each<1>(&x);
  return x;
}

/// 1 / (1 + exp(-x)), given exp(-|x|).
template <class T>
[[gnu::always_inline]] inline Vec<T> logistic(Vec<T> x, Vec<T> decay) {
  return choose(x >= Vec<T>(0), Vec<T>(1), decay) / (Vec<T>(1) + decay);
}

/// log(1 + exp(x))
template <class T>
[[gnu::noinline]] Vec<T> soft_positive_part(Vec<T> x) {
  return larger(x, Vec<T>(0)) + xsimd::log1p(exp_of_negative(-xsimd::abs(x)));
}

template <class T>
[[gnu::noinline]] Vec<T> exponential(Vec<T> x) {
  if (xsimd::all(xsimd::abs(x) < Vec<T>(-exp_floor<T> - 1))) return xsimd::exp(x);
  return lane_by_lane([](T value) { return std::exp(value); }, x);
}

template <class T>
[[gnu::noinline]] Vec<T> logarithm(Vec<T> x) {
  using Limits = std::numeric_limits<T>;
  if (xsimd::all(x >= Vec<T>(Limits::min()) && x <= Vec<T>(Limits::max()))) return xsimd::log(x);
  return lane_by_lane([](T value) { return std::log(value); }, x);
}

template <class T>
[[gnu::noinline]] Vec<T> logarithm_of_one_plus(Vec<T> x) {
  if (xsimd::all(x > Vec<T>(-1) && x < Vec<T>(0x1p100))) return xsimd::log1p(x);
  return lane_by_lane([](T value) { return std::log1p(value); }, x);
}

template <class T>
[[gnu::noinline]] Vec<T> arc_cosine(Vec<T> x) {
  return choose(xsimd::abs(x) <= Vec<T>(1), xsimd::acos(x), Vec<T>(std::numeric_limits<T>::quiet_NaN()));
}

template <class T>
[[gnu::noinline]] Vec<T> error_function(Vec<T> x) {
  if constexpr (sizeof(T) == 8)
    return lane_by_lane([](T value) { return std::erf(value); }, x);  // xsimd's loses 5 bits.
  // It is 1 to every digit from 6 on, where xsimd's would compute slow denormal numbers.
  return choose(x == x, xsimd::erf(xsimd::clip(x, Vec<T>(-6), Vec<T>(6))), x);  // NOLINT(misc-redundant-expression)
}

/// The remainder that has the sign of `b`, as in Python. An integer `b` is not 0.
template <class V>
[[gnu::noinline]] V modulo(V a, V b) {
  V rest;
  if constexpr (std::is_integral_v<V>) {
    rest = b == V(-1) ? 0 : a % b;  // The lowest integer over -1 would trap.
  } else {
#ifdef __FMA__
    // While the quotient is exact to within one, a fused product leaves the exact remainder, or that less `b`.
    const V quotient = xsimd::trunc(a / b);
    const bool is_exact = xsimd::all(xsimd::abs(quotient) < V(0x1p22) && b * V(0) == V(0));
    // xsimd's own fma may round twice.
    if (is_exact) rest = lane_by_lane([](auto q, auto y, auto x) { return std::fma(-q, y, x); }, quotient, b, a);
    if (!is_exact)
#endif
      rest = lane_by_lane([](auto x, auto y) { return std::fmod(x, y); }, a, b);
  }
  return choose<decltype(a < b), V>((rest < V(0) && b > V(0)) || (rest > V(0) && b < V(0)), rest + b, rest);
}

template <class T>
[[gnu::noinline]] Vec<T> hyperbolic_tangent(Vec<T> x) {
  return xsimd::tanh(x);
}

template <class T>
[[gnu::noinline]] Vec<T> sine(Vec<T> x) {
  if (xsimd::all(xsimd::abs(x) < Vec<T>(50))) return xsimd::sin(x);  // Further out, it loses digits near its zeros.
  return lane_by_lane([](T value) { return std::sin(value); }, x);
}

template <class T>
[[gnu::noinline]] Vec<T> cosine(Vec<T> x) {
  if (xsimd::all(xsimd::abs(x) < Vec<T>(50))) return xsimd::cos(x);
  return lane_by_lane([](T value) { return std::cos(value); }, x);
}

template <class T>
Vec<T> rounded_down(Vec<T> x) {
#ifdef __SSE4_1__
  return xsimd::floor(x);
#else
  return lane_by_lane([](T value) { return std::floor(value); }, x);  // xsimd's goes through a narrow integer here.
#endif
}

template <class T>
[[gnu::noinline]] Vec<T> angle(Vec<T> y, Vec<T> x) {
  using V = Vec<T>;
  const V slope = xsimd::abs(y / x);
  if (!xsimd::all(slope > V(0) && slope <= V(std::numeric_limits<T>::max()))) {
    return lane_by_lane([](T a, T b) { return std::atan2(a, b); }, y, x);
  }
  const V acute = xsimd::atan(slope);
  return choose(x > V(0), acute, V(std::numbers::pi_v<T>) - acute) | (y & V(-0.0));
}

/// exp(b log(a)) alone would magnify the logarithm's rounding. So a = m 2^e with m near 1, and the whole part n of b e
/// goes straight into the result's exponent.
template <class T>
[[gnu::noinline]] Vec<T> power(Vec<T> a, Vec<T> b) {
  using V = Vec<T>;
  if constexpr (sizeof(T) == 4) {
    using Bits = Vec<std::int32_t>;
    const Bits whole_e = (std::bit_cast<Bits>(a) - Bits(0x3f3504f3)) >> 23;  // That is the root of one half.
    const V e = xsimd::to_float(whole_e);
    if (xsimd::all(a >= V(0x1p-126F) && a <= V(0x1p127F) && xsimd::abs(b) <= V(8) && xsimd::abs(b * e) < V(120))) {
      const V m = std::bit_cast<V>(std::bit_cast<Bits>(a) - (whole_e << 23));
      const Bits n = xsimd::to_int(b * e);
      const V high = b & std::bit_cast<V>(Bits(~0xfff));  // Both halves of b have an exact product with e.
      const V rest = (high * e - xsimd::to_float(n)) + (b - high) * e;
      return xsimd::exp(rest * V(std::numbers::ln2_v<T>) + b * xsimd::log(m)) * std::bit_cast<V>((n + Bits(127)) << 23);
    }
  }
  return lane_by_lane([](T x, T y) { return std::pow(x, y); }, a, b);
}

/// These two are given exp(-x² / 2), the bell curve.
template <class T>
[[gnu::always_inline]] inline Vec<T> normal_density(Vec<T> bell) {
  return bell * Vec<T>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

template <class T>
[[gnu::always_inline]] inline Vec<T> normal_distribution(Vec<T> x, Vec<T> bell) {
  using V = Vec<T>;
  if constexpr (sizeof(T) == 8) {
    return lane_by_lane([](T value) { return std::erfc(-value / std::numbers::sqrt2) / 2; }, x);
  } else {
    // Abramowitz and Stegun's formula 26.2.17, whose error of 7.5e-8 is that of float32.
    const V t = V(1) / xsimd::fma(xsimd::abs(x), V(0.2316419F), V(1));
    V series(1.330274429F);
    for (const float term : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F})
      series = xsimd::fma(series, t, V(term));
    const V tail = normal_density(bell) * series * t;
    return choose(x < V(0), tail, V(1) - tail);
  }
}

}  // namespace pairgrad::kernels::PAIRGRAD_SET
