#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <string_view>

#include "error.hpp"

namespace pairgrad {

/// A size, a stride or a position.
using Index = std::int64_t;

/// One integer per axis, stored inline. A negative subscript counts from the end.
class Shape {
 public:
  static constexpr int max_rank = 12;

  Shape() = default;
  Shape(std::initializer_list<Index> sizes) : Shape(sizes.begin(), sizes.end()) {}
  template <std::input_iterator Iterator>
  Shape(Iterator first, const Iterator& last) {
    for (; first != last; ++first) push_back(static_cast<Index>(*first));
  }

  /// The number of axes.
  int rank() const { return rank_; }
  /// The product of the sizes. Throws if one is negative or the product overflows.
  Index elements() const {
    Index product = 1;
    for (const Index size : *this) {
      if (size <= 0 || __builtin_mul_overflow(product, size, &product)) [[unlikely]] {
        return checked_elements();
      }
    }
    return product <= most_elements ? product : checked_elements();
  }

  Index operator[](int axis) const { return sizes_[position(axis)]; }
  Index& operator[](int axis) { return sizes_[position(axis)]; }
  const Index* begin() const { return sizes_.data(); }
  const Index* end() const { return begin() + rank_; }

  /// The axes before `axis`, and those from `axis` on: [2, 3, 4].before(-1) is [2, 3], and .from(-1) is [4].
  Shape before(int axis) const {
    Shape start = *this;
    if (axis != rank_) start.rank_ = position(axis);
    return start;
  }
  Shape from(int axis) const { return {begin() + (axis == rank_ ? rank_ : position(axis)), end()}; }

  /// Appends an axis.
  void push_back(Index size) {
    require(rank_ < max_rank, "a tensor has at most {} axes", max_rank);
    sizes_[rank_++] = size;
  }

  /// Joins two shapes: [2, 3] + [4] is [2, 3, 4].
  friend Shape operator+(Shape first, const Shape& second) {
    for (const Index size : second) first.push_back(size);
    return first;
  }
  friend bool operator==(const Shape& a, const Shape& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), std::equal_to<>{});
  }

 private:
  static constexpr Index most_elements = Index{1} << 59;  // Leaves room for bytes.

  Index checked_elements() const;
  int position(int axis) const {
    if (axis < -rank_ || axis >= rank_) [[unlikely]] {
      no_such_axis(axis);
    }
    return axis < 0 ? axis + rank_ : axis;
  }
  [[noreturn]] void no_such_axis(int axis) const;

  std::array<Index, max_rank> sizes_{};
  int rank_ = 0;
};

/// A list of axis numbers.
using Axes = Shape;

/// 0, 1, ... rank - 1
inline Axes in_sequence(int rank) {
  Axes order;
  while (order.rank() < rank) order.push_back(order.rank());
  return order;
}

/// "[2, 3]"
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// `axis` counted from the front. Throws, naming `operation`, if the shape has no such axis.
int checked_axis(std::string_view operation, const Shape& shape, Index axis);

/// The shape that both broadcast to, by NumPy's rule. Throws, naming `operation`, if there is none.
Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b);

/// Whether `shape` broadcasts to exactly `target`.
bool broadcasts_to(const Shape& shape, const Shape& target);

/// The position of the `flat`-th element of a tensor of this shape, in row-major order.
Shape unravel(Index flat, const Shape& shape);

/// a / b rounded up, for a >= 0 and b > 0.
constexpr Index divide_up(Index a, Index b) { return a / b + (a % b != 0 ? 1 : 0); }

}  // namespace pairgrad

template <>
struct fmt::formatter<pairgrad::Shape> : pairgrad::ToStringFormatter<pairgrad::Shape> {};
