#include "pairgrad/framework/tensor.hpp"

#include <atomic>
#include <utility>

namespace pairgrad {

Moment now() {
  static std::atomic<Moment> clock = 0;
  return ++clock;
}

Tensor::Tensor(kernels::Array array) {
  if (array.defined()) array_ = std::make_shared<const kernels::Array>(std::move(array));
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
  array_.reset();
  return result;
}

Shape unravel(Index flat, const Shape& shape) {
  Shape position = shape;
  for (int axis = shape.rank() - 1; axis >= 0; flat /= shape[axis--]) position[axis] = flat % shape[axis];
  return position;
}

}  // namespace pairgrad
