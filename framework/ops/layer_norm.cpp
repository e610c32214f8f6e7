#include "layer_norm.hpp"

#include "../autodiff/operation.hpp"
#include "../kernels/layer_norm.hpp"
#include "creation.hpp"
#include "types.hpp"

namespace pairgrad {

Tensor layer_norm(const Input& input, Tensor scale, Tensor offset, double epsilon) {
  Tensor x = input;
  detail::require_one_float_type("layer_norm", {&x, &scale, &offset});
  require(x.rank() > 0 && x.shape()[-1] > 0, "layer_norm: shape {} has no channels to normalise", x.shape());
  require(epsilon >= 0, "layer_norm: epsilon must not be negative, but is {}", epsilon);
  const Shape channels = x.shape().from(-1);
  if (!scale.defined()) scale = ones(channels, x.dtype());
  if (!offset.defined()) offset = zeros(channels, x.dtype());
  require(scale.shape() == channels && offset.shape() == channels,
          "layer_norm: the scale {} and the offset {} must match the last axis of the input {}", scale.shape(),
          offset.shape(), x.shape());

  const auto forward = [epsilon](Call& call) {
    kernels::Array out = call.into.defined() ? call.into : kernels::empty(call.shape, call[0].dtype);
    call.note = kernels::layer_norm(kernels::contiguous(call[0]), kernels::contiguous(call[1]),
                                    kernels::contiguous(call[2]), epsilon, out);
    return out;
  };
  const auto backward = [](const kernels::Array& grad, const Call& call, InputGradients& inputs) {
    auto [start, d_x] = inputs.wanted(0) ? inputs.take_with_memory(0)
                                         : std::pair{kernels::Array{}, kernels::empty(grad.shape, grad.dtype)};
    auto gradients = kernels::layer_norm_backward(kernels::contiguous(grad), kernels::contiguous(call[0]),
                                                  kernels::contiguous(call[1]), call.note, start, d_x);
    start = {};
    inputs.add(0, std::move(d_x));
    inputs.add(1, std::move(gradients.scale));
    inputs.add(2, std::move(gradients.offset));
  };
  return operate({"layer_norm", "...C,C->...C", x.shape(), x.dtype(), forward, {0b011}, backward}, {x, scale, offset});
}

}  // namespace pairgrad
