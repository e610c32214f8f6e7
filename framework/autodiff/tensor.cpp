#include "tensor.hpp"

#include <atomic>
#include <utility>

namespace pairgrad {

Moment now() {
  static std::atomic<Moment> clock = 0;
  return ++clock;
}

Tensor::Tensor(kernels::Array array) {
  if (array.defined()) value_ = std::make_shared<Value>(std::move(array));
}

Tensor compute(Tensor x) {
  x.array();
  return x;
}

double Tensor::item() const {
  require(size() == 1, "item: shape {} does not hold exactly one element", shape());
  return to_vector()[0];
}

double Tensor::at(const Shape& position) const {
  require(position.rank() == rank(), "at: position {} needs one number per axis of shape {}", position, shape());
  kernels::Array element = array();
  for (int axis = 0; axis < rank(); ++axis) {
    const Index count = shape()[axis];
    require(position[axis] >= -count && position[axis] < count, "at: position {} is outside shape {}", position,
            shape());
    element = kernels::slice(element, axis, (position[axis] + count) % count, 1);
  }
  return Tensor(element).item();
}

kernels::Array Tensor::release() && {
  kernels::Array result = array_if_defined();
  value_.reset();
  return result;
}

Shape unravel(Index flat, const Shape& shape) {
  Shape position = shape;
  for (int axis = shape.rank() - 1; axis >= 0; flat /= shape[axis--]) position[axis] = flat % shape[axis];
  return position;
}

}  // namespace pairgrad
