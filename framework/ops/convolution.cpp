#include "convolution.hpp"

#include "../kernels/convolution.hpp"
#include "../ops.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

// A convolution and the gradient of its weights are both linear in each input, and make up each other's rules.
struct Convolution {
  const char* name;
  int axes;
  Index rows, columns, dilation;
  bool is_reversed = false;  // An even kernel then reaches further back than ahead.

  Tensor convolve(const Tensor& x, const Tensor& weights, const Tensor& bias = {}) const {
    const auto forward = [*this](Call& call) {
      const Array start = call.inputs[2].defined() ? kernels::contiguous(call[2]) : Array{};
      return kernels::reshape(kernels::convolve(images(call[0]), call[1], start, window()), call.shape);
    };
    const auto rule = [*this](const Tensor& g, const Call& call, InputGradients& inputs) {
      if (inputs.wanted(0)) inputs.add(0, spread(g, call.inputs[1]));
      if (inputs.wanted(1)) inputs.add(1, correlate(call.inputs[0], g, inputs.shape(1)));
      if (inputs.wanted(2)) inputs.add(2, sum_to(g, inputs.shape(2)));
    };
    return dispatch({.name = name,
                     .shape = x.shape().before(-1) + weights.shape().from(-1),
                     .dtype = x.dtype(),
                     .forward = forward,
                     .rule = rule,
                     .reads = reads::factors,
                     .tiling = {.axes = axes == 1 ? "...WI,KIO,O->...WO" : "...HWI,KKIO,O->...HWO",
                                .summed_length = weights.shape().before(-1).elements()}},
                    {x, weights, bias});
  }

  // The input's gradient: each pixel's gradient goes back to the pixels that it read, which is a mirrored convolution.
  Tensor spread(const Tensor& g, const Tensor& weights) const {
    const Convolution mirrored{name, axes, rows, columns, dilation, !is_reversed};
    return mirrored.convolve(g, transpose(flip(weights, in_sequence(axes))));
  }

  // The weights' gradient: for each tap, the products of the pixels that it read and their results' gradients.
  Tensor correlate(const Tensor& x, const Tensor& of_result, const Shape& shape) const {
    const auto forward = [*this](Call& call) {
      return kernels::reshape(kernels::correlate(images(call[0]), images(call[1]), window()), call.shape);
    };
    const auto rule = [*this](const Tensor& g, const Call& call, InputGradients& inputs) {
      if (inputs.wanted(0)) inputs.add(0, spread(call.inputs[1], g));
      if (inputs.wanted(1)) inputs.add(1, convolve(call.inputs[0], g));
    };
    return dispatch(
        {.name = name, .shape = shape, .dtype = x.dtype(), .forward = forward, .rule = rule, .reads = reads::factors},
        {x, of_result});
  }

  kernels::Window window() const {
    const auto before = [&](Index taps) { return (dilation * (taps - 1) + (is_reversed ? 1 : 0)) / 2; };
    return {rows, columns, dilation, before(rows), before(columns)};
  }

  // [batch, height, width, channels]
  Array images(const Array& x) const {
    return kernels::reshape(
        kernels::contiguous(x),
        Shape{x.shape.before(-axes - 1).elements(), axes == 1 ? 1 : x.shape[-3]} + x.shape.from(-2));
  }
};

Tensor convolution(const char* name, int axes, Tensor x, Tensor weights, Tensor bias, Index dilation) {
  detail::require_one_float_type(name, {&x, &weights, &bias});
  require(x.rank() > axes && weights.rank() == axes + 2 && x.shape()[-1] == weights.shape()[-2] && weights.size() > 0,
          "{}: the input {} and the weights {} do not fit [..., {}, in] and [{}, in, out]", name, x.shape(),
          weights.shape(), axes == 1 ? "length" : "height, width", axes == 1 ? "kernel" : "rows, columns");
  const Shape out = weights.shape().from(-1);
  if (bias.defined()) require(bias.shape() == out, "{}: the bias is {}, but must be {}", name, bias.shape(), out);
  require(dilation > 0 && dilation <= 1 << 20, "{}: the dilation must be from 1 to 2^20, but is {}", name, dilation);
  const Convolution layer{name, axes, axes == 1 ? 1 : weights.shape()[0], weights.shape()[-3], dilation};
  return layer.convolve(x, weights, bias);
}

}  // namespace

Tensor conv1d(const Input& input, Tensor weights, Tensor bias, Count dilation) {
  return convolution("conv1d", 1, input, std::move(weights), std::move(bias), dilation);
}

Tensor conv2d(const Input& input, Tensor weights, Tensor bias, Count dilation) {
  return convolution("conv2d", 2, input, std::move(weights), std::move(bias), dilation);
}

}  // namespace pairgrad
