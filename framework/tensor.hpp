#pragma once

#include <compare>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "pairgrad/framework/kernels/array.hpp"

namespace pairgrad {

/// A reading of a clock that ticks once per call, across threads. It serves as a unique name too.
using Moment = std::int64_t;
Moment now();

/// Where a tensor came from, which is all that it knows of tapes.
struct Trace {
  static constexpr Moment constant = 0;
  static constexpr Moment parameter = -1;
  static constexpr Moment gradient = -2;

  Moment owner = constant;  ///< One of the above, or the recording that made the tensor
  Index slot = 0;           ///< The tensor's place in that recording, or the parameter's identity

  friend auto operator<=>(const Trace&, const Trace&) = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

/// An immutable array of numbers. Copies are cheap and share their memory.
class Tensor {
 public:
  /// An undefined tensor, which stands for an omitted argument.
  Tensor() = default;
  /// Wraps a kernel's result.
  Tensor(kernels::Array array);

  bool defined() const { return array_ != nullptr; }
  const Shape& shape() const { return array().shape; }
  int rank() const { return shape().rank(); }
  /// The number of elements.
  Index size() const { return shape().elements(); }
  DType dtype() const { return array().dtype; }

  /// The value of a tensor with one element.
  double item() const;
  /// One element: `x.at({2, 0})`. Negative positions count from the end.
  double at(const Shape& position) const;
  /// All elements in row-major order, converted to T.
  template <class T = double>
  std::vector<T> to_vector() const {
    const kernels::Array values = kernels::contiguous(kernels::cast(array(), dtype_of<T>));
    const auto* first = values.data<Stored<T>>();
    return std::vector<T>(first, first + size());
  }

  // For the authors of kernels and tapes.

  /// The memory and its layout. Throws if the tensor is undefined.
  const kernels::Array& array() const {
    require(defined(), "an undefined (default-constructed) tensor was given where a value is needed");
    return *array_;
  }
  operator const kernels::Array&() const { return array(); }
  /// The same, but an undefined tensor gives an undefined array.
  kernels::Array array_if_defined() const { return defined() ? *array_ : kernels::Array{}; }
  /// The same, giving up this handle, so that a kernel may write over memory that nothing else holds.
  kernels::Array release() &&;

  Trace trace() const { return trace_; }
  /// The same values with another history.
  Tensor traced(Trace trace) const {
    Tensor result = *this;
    result.trace_ = trace;
    return result;
  }

 private:
  std::shared_ptr<const kernels::Array> array_;
  Trace trace_;
};

/// The position of the `flat`-th element of a tensor of this shape, in row-major order.
Shape unravel(Index flat, const Shape& shape);

/// The type, the shape and the values, with the middle of a large tensor left out.
std::string to_string(const Tensor& x);
std::ostream& operator<<(std::ostream& out, const Tensor& x);

}  // namespace pairgrad

template <>
struct fmt::formatter<pairgrad::Tensor> : pairgrad::ToStringFormatter<pairgrad::Tensor> {};
