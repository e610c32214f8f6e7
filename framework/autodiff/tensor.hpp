#pragma once

#include <atomic>
#include <compare>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "../kernels/array.hpp"

namespace pairgrad {

/// A reading of a clock that ticks once per call, across threads. It serves as a unique name too.
using Moment = std::int64_t;
Moment now();

/// Where a tensor came from, which is all that it knows of tapes.
struct Trace {
  static constexpr Moment constant = 0;
  static constexpr Moment parameter = -1;
  static constexpr Moment gradient = -2;
  static constexpr Moment unrecorded = -3;  ///< Computed, with no tape open, from something that has a gradient

  Moment owner = constant;  ///< One of the above, or the recording that made the tensor
  Index slot = 0;           ///< The tensor's place in that recording, or the parameter's identity

  friend auto operator<=>(const Trace&, const Trace&) = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

struct Deferred;
class Tensor;
struct Unrecorded;

/// The numbers behind a tensor, or the operation that will give them.
struct Value {
  explicit Value(kernels::Array numbers) : array(std::move(numbers)) {}

  kernels::Array array;  ///< Only its shape and type are set until `ready`.
  std::atomic<bool> ready = true;
  std::shared_ptr<Deferred> deferred{};
  std::shared_ptr<std::recursive_mutex> guard{};   ///< Of the recording that deferred it, and so of `deferred`
  std::shared_ptr<const Unrecorded> unrecorded{};  ///< What it came from, if its trace says so
  std::atomic<Moment> replaced_at = 0;             ///< When the parameter whose value it was got another
};

/// Runs whatever these tensors still wait for. Reading a tensor does so too, so this is for timing.
void compute(std::span<const Tensor> tensors);
Tensor compute(Tensor x);

/// An immutable array of numbers. Copies are cheap and share their memory.
class Tensor {
 public:
  /// An undefined tensor, which stands for an omitted argument.
  Tensor() = default;
  /// Wraps a kernel's result.
  Tensor(kernels::Array array);

  bool defined() const { return value_ != nullptr; }
  const Shape& shape() const { return value().array.shape; }
  int rank() const { return shape().rank(); }
  /// The number of elements.
  Index size() const { return shape().elements(); }
  DType dtype() const { return value().array.dtype; }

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

  explicit Tensor(std::shared_ptr<Value> value) : value_(std::move(value)) {}
  /// Throws if the tensor is undefined.
  Value& value() const { return *shared_value(); }
  const std::shared_ptr<Value>& shared_value() const {
    require(defined(), "an undefined (default-constructed) tensor was given where a value is needed");
    return value_;
  }
  bool is_deferred() const { return defined() && !value_->ready.load(std::memory_order_acquire); }

  /// The memory and its layout, computed now if need be.
  const kernels::Array& array() const {
    if (is_deferred()) compute({this, 1});
    return value().array;
  }
  operator const kernels::Array&() const { return array(); }
  /// The same, but an undefined tensor gives an undefined array.
  kernels::Array array_if_defined() const { return defined() ? array() : kernels::Array{}; }
  /// The same, giving up this handle, so that a kernel may write over memory that nothing else holds.
  kernels::Array release() &&;

  Trace trace() const { return trace_; }
  /// The same values with another history.
  Tensor traced(Trace trace) const& { return Tensor(*this).traced(trace); }
  Tensor traced(Trace trace) && {
    trace_ = trace;
    return std::move(*this);
  }

 private:
  std::shared_ptr<Value> value_;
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
