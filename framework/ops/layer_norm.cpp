#include "layer_norm.hpp"

#include "../kernels/layer_norm.hpp"
#include "arithmetic.hpp"
#include "creation.hpp"
#include "definition.hpp"
#include "functions.hpp"
#include "reductions.hpp"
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
    call.saved = kernels::layer_norm(kernels::contiguous(call[0]), kernels::contiguous(call[1]),
                                     kernels::contiguous(call[2]), epsilon, out);
    return out;
  };
  const auto rule = [epsilon](const Tensor& g, const Call& call, InputGradients& inputs) {
    const Tensor centred = call.inputs[0] - mean(call.inputs[0], -1, true);
    const Tensor deviation = sqrt(mean(square(centred), -1, true) + epsilon);
    const Tensor unit = centred / deviation;
    // The mean and the spread of a row are fixed, so the parts of the gradient that would change them are taken out.
    const Tensor h = g * call.inputs[1];
    if (inputs.wanted(0)) inputs.add(0, (h - mean(h, -1, true) - unit * mean(h * unit, -1, true)) / deviation);
    if (inputs.wanted(1)) inputs.add(1, sum_to(g * unit, inputs.shape(1)));
    if (inputs.wanted(2)) inputs.add(2, sum_to(g, inputs.shape(2)));
  };
  const auto fused = [](const kernels::Array& grad, const Call& call, InputGradients& inputs) {
    auto [start, d_x] = inputs.wanted(0) ? inputs.take_with_memory(0)
                                         : std::pair{kernels::Array{}, kernels::empty(grad.shape, grad.dtype)};
    auto gradients = kernels::layer_norm_backward(kernels::contiguous(grad), kernels::contiguous(call[0]),
                                                  kernels::contiguous(call[1]), call.saved, start, d_x);
    start = {};
    inputs.add(0, std::move(d_x));
    inputs.add(1, std::move(gradients.scale));
    inputs.add(2, std::move(gradients.offset));
  };
  return dispatch({.name = "layer_norm",
                   .shape = x.shape(),
                   .dtype = x.dtype(),
                   .forward = forward,
                   .rule = rule,
                   .fused = fused,
                   .reads = reads::inputs(0, 1),
                   .tiling = {"...C,C->...C"}},
                  {x, scale, offset});
}

}  // namespace pairgrad
