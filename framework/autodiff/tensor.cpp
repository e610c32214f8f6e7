#include "tensor.hpp"

#include <ostream>

#include "observer.hpp"

namespace pairgrad {

Tensor::Tensor(kernels::Array array) {
  if (array.defined()) value_ = std::make_shared<Value>(std::move(array));
}

Tensor::Tensor(kernels::Array array, Origin origin) : Tensor(std::move(array)) { value().origin = std::move(origin); }

double Tensor::item() const {
  require(size() == 1, "item: shape {} does not hold exactly one element", shape());
  return to_vector()[0];
}

double Tensor::at(const Shape& position) const {
  require(position.rank() == rank(), "at: position {} needs one number per axis of shape {}", position, shape());
  kernels::Array element = read();
  for (int axis = 0; axis < rank(); ++axis) {
    const Index count = shape()[axis];
    require(position[axis] >= -count && position[axis] < count, "at: position {} is outside shape {}", position,
            shape());
    element = kernels::slice(element, axis, (position[axis] + count) % count, 1);
  }
  return Tensor(element).item();
}

const kernels::Array& Tensor::read() const {
  Observer::tell(&Observer::taking_numbers, *this);
  return array();
}

kernels::Array Tensor::release() && {
  kernels::Array result = array_if_defined();
  value_.reset();
  return result;
}

std::string to_string(const Tensor& x) { return x.defined() ? kernels::describe(x) : "undefined"; }

std::ostream& operator<<(std::ostream& out, const Tensor& x) { return out << to_string(x); }

}  // namespace pairgrad
