#include "shape.hpp"

#include <fmt/ranges.h>

#include <ostream>

namespace pairgrad {

Index Shape::checked_elements() const {
  // Zeros are passed over, so that an empty tensor's strides cannot overflow either.
  Index product = 1;
  bool empty = false;
  for (const Index size : *this) {
    require(size >= 0, "shape {} has a negative size", *this);
    empty = empty || size == 0;
    require(!__builtin_mul_overflow(product, std::max<Index>(size, 1), &product) && product <= most_elements,
            "shape {} has too many elements", *this);
  }
  return empty ? 0 : product;
}

void Shape::no_such_axis(int axis) const { fail("shape {} has no axis {}", *this, axis); }

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", ")); }

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

int checked_axis(std::string_view operation, const Shape& shape, Index axis) {
  require(axis >= -shape.rank() && axis < shape.rank(), "{}: shape {} has no axis {}", operation, shape, axis);
  return static_cast<int>(axis < 0 ? axis + shape.rank() : axis);
}

Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    require(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1,
            "{}: shapes {} and {} do not broadcast: counting from the last axis, sizes must be equal or 1", operation,
            a, b);
    result[axis] = a[axis] == 1 ? b[axis] : a[axis];
  }
  return result;
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
  if (shape.rank() > target.rank()) return false;
  for (int axis = -shape.rank(); axis < 0; ++axis) {
    if (shape[axis] != 1 && shape[axis] != target[axis]) return false;
  }
  return true;
}

Shape unravel(Index flat, const Shape& shape) {
  Shape position = shape;
  for (int axis = shape.rank() - 1; axis >= 0; flat /= shape[axis--]) position[axis] = flat % shape[axis];
  return position;
}

}  // namespace pairgrad
