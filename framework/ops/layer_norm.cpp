#include "layer_norm.hpp"

#include "../kernels/layer_norm.hpp"
#include "arithmetic.hpp"
#include "call_log.hpp"
#include "creation.hpp"
#include "functions.hpp"
#include "reductions.hpp"
#include "types.hpp"

namespace pairgrad {
namespace {

using kernels::Array;
using kernels::contiguous;

// A row's mean and spread are fixed, so the parts of the gradient that would change them are taken out.
Tensor gradient_of_input(const Tensor& g, const Tensor& x, const Tensor& scale, double epsilon) {
  const Tensor centred = x - mean(x, -1, true);
  const Tensor deviation = sqrt(mean(square(centred), -1, true) + epsilon);
  const Tensor unit = centred / deviation;
  const Tensor p = g * scale;
  return (p - mean(p, -1, true) - unit * mean(p * unit, -1, true)) / deviation;
}

// The same as one operation in place of twenty, which speeds up a loss on a gradient.
Tensor fused_gradient_of_input(const Tensor& g, const Tensor& x, const Tensor& scale, double epsilon) {
  const auto forward = [epsilon](Call& call) {
    Array out = call.into.defined() ? call.into : kernels::empty(call.shape, call[0].dtype);
    const Array rows = contiguous(call[1]);
    const Array factors = contiguous(call[2]);
    call.saved = kernels::layer_norm(rows, factors, factors, epsilon, out);  // Only its moments are wanted.
    kernels::layer_norm_backward(contiguous(call[0]), rows, factors, call.saved, {}, out);
    return out;
  };
  const auto formula = [epsilon](std::span<const Tensor> in) {
    return gradient_of_input(in[0], in[1], in[2], epsilon);
  };
  const auto fused = [](const Array& h, const Call& call, InputGradients& inputs) {
    auto gradients = kernels::layer_norm_second(contiguous(h), contiguous(call[0]), contiguous(call[1]),
                                                contiguous(call[2]), call.saved);
    for (std::size_t i = 0; i < gradients.size(); ++i) inputs.add(i, std::move(gradients[i]));
  };
  return dispatch({.name = "layer_norm'",
                   .shape = x.shape(),
                   .dtype = x.dtype(),
                   .forward = forward,
                   .rule = detail::rule_of(formula),
                   .fused = fused,
                   .reads = reads::all_inputs,
                   .tiling = {"...C,...C,C->...C"}},
                  {g, x, scale});
}

}  // namespace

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
    const Tensor& given = call.inputs[0];
    if (inputs.wanted(0)) inputs.add(0, fused_gradient_of_input(g, given, call.inputs[1], epsilon));
    if (inputs.wanted(1)) inputs.add(1, sum_to(g * layer_norm(given, {}, {}, epsilon), inputs.shape(1)));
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
