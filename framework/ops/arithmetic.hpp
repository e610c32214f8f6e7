#pragma once

#include <optional>

#include "arguments.hpp"
#include "types.hpp"

// Element-wise operations of several operands. Shapes broadcast as in NumPy. Types promote along bool, int64,
// float32, float64, and a plain number takes the float type of the tensor beside it.
namespace pairgrad {

/// Arithmetic on bools gives int64, and the quotient of integers is float32.
Tensor operator+(const Operand& left, const Operand& right);
Tensor operator-(const Operand& left, const Operand& right);
Tensor operator*(const Operand& left, const Operand& right);
Tensor operator/(const Operand& left, const Operand& right);
/// The remainder has the sign of the divisor, as in Python: -1 % 3 is 2. An integer divisor of 0 throws.
Tensor operator%(const Operand& left, const Operand& right);
Tensor operator-(const Tensor& x);
/// Integers give int64, and throw if the power is negative or does not fit.
Tensor pow(const Operand& base, const Operand& exponent);

/// The angle of the point (x, y), in [-pi, pi]. Its gradient at the origin is 0.
Tensor atan2(const Operand& y, const Operand& x);

/// NaN if either is. A tie shares the gradient evenly.
Tensor minimum(const Operand& left, const Operand& right);
Tensor maximum(const Operand& left, const Operand& right);
/// `x`, held within [low, high]. NaN if any of the three is. Either bound may be left out: `clamp(x, 0)`, `clamp(x, {},
/// 1)`.
Tensor clamp(const Tensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high = std::nullopt);

/// `yes` where the condition is not zero, else `no`.
Tensor where(const Tensor& condition, const Operand& yes, const Operand& no);
/// `x`, in its own type, with one value wherever the bool `mask` is true.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);

/// Whether |a - b| <= atol + rtol |b| everywhere. An infinity is close only to itself.
bool allclose(const Operand& a, const Operand& b, double rtol = 1e-5, double atol = 1e-8, Flag equal_nan = false);

/// Comparisons and logic give bool tensors. Logic takes anything but zero as true.
Tensor operator==(const Operand& left, const Operand& right);
Tensor operator!=(const Operand& left, const Operand& right);
Tensor operator<(const Operand& left, const Operand& right);
Tensor operator<=(const Operand& left, const Operand& right);
Tensor operator>(const Operand& left, const Operand& right);
Tensor operator>=(const Operand& left, const Operand& right);
Tensor operator&&(const Tensor& left, const Tensor& right);
Tensor operator||(const Tensor& left, const Tensor& right);
Tensor operator!(const Tensor& x);

/// Assignments give the variable a new tensor; other copies keep the old one.
inline Tensor& operator+=(Tensor& x, const Operand& other) { return x = x + other; }
inline Tensor& operator-=(Tensor& x, const Operand& other) { return x = x - other; }
inline Tensor& operator*=(Tensor& x, const Operand& other) { return x = x * other; }
inline Tensor& operator%=(Tensor& x, const Operand& other) { return x = x % other; }
inline Tensor& operator/=(Tensor& x, const Operand& other) { return x = x / other; }

}  // namespace pairgrad
