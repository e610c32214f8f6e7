#pragma once

#include <atomic>
#include <iosfwd>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "../kernels/array.hpp"
#include "origin.hpp"

// In C++20 `x[i, j]` means `x[j]`, and no overload can tell. Write `x[i][j]`.
#ifdef __clang__
#pragma clang diagnostic error "-Wdeprecated-comma-subscript"
#else
#pragma GCC diagnostic error "-Wcomma-subscript"
#endif

namespace pairgrad {

class Tensor;
struct Waiting;

/// What the copies of a tensor share.
struct Value {
  explicit Value(kernels::Array numbers) : array(std::move(numbers)) {}

  kernels::Array array;  ///< Only its shape and type are set until `ready`.
  Origin origin{};

  // For a result whose operation has been put off. See scheduler.hpp.
  std::atomic<bool> ready = true;
  std::shared_ptr<Waiting> waiting{};
  std::shared_ptr<std::recursive_mutex> guard{};  ///< Of the thread that called it. It guards `waiting`.

  // What has happened to it since, by which a tape notices misuse.
  std::atomic<Identity> used_under = 0;  ///< The last tape that saw it go into an operation
  std::atomic<Identity> watched_as = 0;  ///< The leaf that it becomes whenever a tape watches it
  std::atomic<Moment> replaced_at = 0;   ///< When the parameter whose value it was got another
};

/// Runs whatever these tensors still wait for. Reading a tensor does so too, so this is for timing.
void compute(std::span<const Tensor> tensors);
Tensor compute(Tensor x);

/// An immutable array of numbers. Copies are cheap and share their memory.
class Tensor {
 public:
  /// An undefined tensor, which stands for an omitted argument.
  Tensor() = default;
  /// Wraps a kernel's result. It is a constant unless an origin is given.
  Tensor(kernels::Array array);
  Tensor(kernels::Array array, Origin origin);

  bool defined() const { return value_ != nullptr; }
  const Shape& shape() const { return value().array.shape; }
  int rank() const { return shape().rank(); }
  /// The number of elements.
  Index size() const { return shape().elements(); }
  DType dtype() const { return value().array.dtype; }
  /// Whether the two are copies of one tensor. Equal numbers are not enough.
  bool is(const Tensor& other) const { return value_ == other.value_; }

  /// `x[i]`, `x[indices]` or `x[mask]`, as `subscript` in ops/indexing.hpp defines it. The result is const so that
  /// `x[i] = y`, which could not change `x`, does not compile.
  template <class Position>
  const Tensor operator[](const Position& position) const {  // NOLINT(readability-const-return-type)
    return subscript(*this, position);
  }

  /// The value of a tensor with one element.
  double item() const;
  /// One element: `x.at({2, 0})`. Negative positions count from the end.
  double at(const Shape& position) const;
  /// All elements in row-major order, converted to T.
  template <class T = double>
  std::vector<T> to_vector() const {
    const kernels::Array values = kernels::contiguous(kernels::cast(read(), dtype_of<T>));
    const auto* first = values.data<Stored<T>>();
    return std::vector<T>(first, first + size());
  }

  // For the authors of kernels, tapes and schedulers.

  explicit Tensor(std::shared_ptr<Value> value) : value_(std::move(value)) {}
  /// Throws if the tensor is undefined.
  Value& value() const { return *shared_value(); }
  const std::shared_ptr<Value>& shared_value() const {
    require(defined(), "an undefined (default-constructed) tensor was given where a value is needed");
    return value_;
  }
  const Origin& origin() const { return value().origin; }
  bool is_constant() const { return !defined() || value_->origin.source == Source::constant; }
  bool is_deferred() const { return defined() && !value_->ready.load(std::memory_order_acquire); }

  /// The memory and its layout, computed now if need be.
  const kernels::Array& array() const {
    if (is_deferred()) compute({this, 1});
    return value().array;
  }
  operator const kernels::Array&() const { return array(); }
  /// The same, for numbers that go out to the program, where no derivative can follow them. Observers are told.
  const kernels::Array& read() const;
  /// As `array`, but an undefined tensor gives an undefined array.
  kernels::Array array_if_defined() const { return defined() ? array() : kernels::Array{}; }
  /// The same, giving up this handle, so that a kernel may write over memory that nothing else holds.
  kernels::Array release() &&;

 private:
  std::shared_ptr<Value> value_;
};

/// The type, the shape and the values, with the middle of a large tensor left out.
std::string to_string(const Tensor& x);
std::ostream& operator<<(std::ostream& out, const Tensor& x);

}  // namespace pairgrad

template <>
struct fmt::formatter<pairgrad::Tensor> : pairgrad::ToStringFormatter<pairgrad::Tensor> {};
