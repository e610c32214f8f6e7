#pragma once

#include <array>
#include <cstdint>
#include <ostream>
#include <string>
#include <type_traits>

#include "error.hpp"

namespace pairgrad {

/// Element types, in the order in which arithmetic promotes them. Only the float types have gradients.
enum class DType : std::uint8_t { boolean, int64, float32, float64 };

/// The type that holds values of the C++ type T. Every integer type maps to int64.
template <class T>
constexpr DType dtype_of = std::is_same_v<T, bool>    ? DType::boolean
                           : std::is_integral_v<T>    ? DType::int64
                           : std::is_same_v<T, float> ? DType::float32
                                                      : DType::float64;

/// The C++ type in which a tensor stores values of type T.
template <class T>
using Stored = std::conditional_t<dtype_of<T> == DType::int64, std::int64_t, T>;

/// Whether it is float32 or float64.
constexpr bool is_float(DType dtype) { return dtype >= DType::float32; }

/// Bytes per element.
constexpr std::int64_t size_of(DType dtype) { return dtype == DType::boolean ? 1 : dtype == DType::float32 ? 4 : 8; }

/// "bool", "int64", "float32" or "float64".
inline std::string to_string(DType dtype) {
  return std::array{"bool", "int64", "float32", "float64"}.at(static_cast<std::size_t>(dtype));
}
inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

/// Calls `f<float>()` or `f<double>()`.
template <class F>
decltype(auto) with_float_type(DType dtype, const F& f) {
  return dtype == DType::float32 ? f.template operator()<float>() : f.template operator()<double>();
}

/// Calls `f<T>()` with the C++ type of `dtype`.
template <class F>
decltype(auto) with_type(DType dtype, const F& f) {
  if (is_float(dtype)) return with_float_type(dtype, f);
  return dtype == DType::int64 ? f.template operator()<std::int64_t>() : f.template operator()<bool>();
}

}  // namespace pairgrad

template <>
struct fmt::formatter<pairgrad::DType> : pairgrad::ToStringFormatter<pairgrad::DType> {};
