#pragma once

#include "../nn/parameter.hpp"

// Types for the arguments of operations and modules. Callers pass plain values, which convert.
namespace pairgrad {

/// A tensor that notes where it was passed, so that an error within the call gives that file and line.
class Input : public Tensor {
 public:
  Input(Tensor x, const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : Tensor(std::move(x)), site_(file, line) {}
  Input(const Parameter& parameter, const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : Input(parameter.value(), file, line) {}

 private:
  CallSite site_;
};

/// An integer that no fraction or bool silently turns into.
template <class T>
class Whole {
 public:
  template <std::convertible_to<T> Number>
  constexpr Whole(Number number) : value_(static_cast<T>(number)) {
    static_assert(!std::is_floating_point_v<Number> && !std::is_same_v<Number, bool>,
                  "an axis, a count or a position is an integer. For the larger of x and a number, write "
                  "maximum(x, 0.5); to keep reduced axes, sum(x, axes, true); for a temperature, softmax(x / t)");
  }
  constexpr operator T() const { return value_; }

 private:
  T value_;
};

using Axis = Whole<int>;
using Count = Whole<Index>;

/// A bool that no number silently turns into.
class Flag {
 public:
  template <std::convertible_to<bool> T>
  constexpr Flag(T value) : value_(value) {
    static_assert(std::is_same_v<T, bool> || !std::is_arithmetic_v<T>,
                  "this argument is true or false. Several axes go in braces: sum(x, {0, 1})");
  }
  constexpr operator bool() const { return value_; }

 private:
  bool value_;
};

}  // namespace pairgrad

template <class T>
struct fmt::formatter<pairgrad::Whole<T>> : fmt::formatter<T> {
  auto format(T value, fmt::format_context& context) const { return fmt::formatter<T>::format(value, context); }
};
