#pragma once

#include <string_view>

#include "../autodiff/operation.hpp"
#include "../nn/parameter.hpp"

namespace pairgrad {

/// `x` with another element type. Floats are truncated toward zero, and anything but zero is true.
Tensor cast(const Tensor& x, DType dtype);

/// An argument of an element-wise operation: a tensor, a parameter or a plain number.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  Operand(const Parameter& parameter) : tensor_(parameter) {}
  template <class Number>
  requires std::is_arithmetic_v<Number> Operand(Number number)
      : tensor_(kernels::empty({}, std::is_integral_v<Number> ? dtype_of<Number> : DType::float64)), is_number_(true) {
    with_type(tensor_.dtype(), [&]<class T>() { *tensor_.array().data<T>() = static_cast<T>(number); });
  }

  const Tensor& tensor() const { return tensor_; }
  bool is_number() const { return is_number_; }
  Tensor as(DType dtype) const;
  /// The narrowest type that a result may have. A number leaves the width to the tensors beside it.
  DType least_dtype() const { return is_number_ ? std::min(tensor_.dtype(), DType::float32) : tensor_.dtype(); }

 private:
  Tensor tensor_;
  bool is_number_ = false;
};

namespace detail {

/// `dtype`, or the least float type that the open scopes allow if that is wider.
DType widened(DType dtype);

/// `cast`, for the input of another operation: if the type is right already, nothing at all happens.
Tensor as_type(const Tensor& x, DType dtype);
/// `x`, or `x` as float32 if it is not a float tensor.
Tensor as_float(const Tensor& x);

/// Throws, naming `operation`, unless the defined tensors have one float type once they are `widened`.
void require_one_float_type(std::string_view operation, std::initializer_list<Tensor*> tensors);

}  // namespace detail
}  // namespace pairgrad
