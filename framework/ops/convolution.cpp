#include "convolution.hpp"

#include "../autodiff/operation.hpp"
#include "../kernels/convolution.hpp"
#include "../ops.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

Tensor convolution(const char* name, int axes, Tensor x, Tensor weights, Tensor bias, Index dilation) {
  detail::require_one_float_type(name, {&x, &weights, &bias});
  require(x.rank() > axes && weights.rank() == axes + 2 && x.shape()[-1] == weights.shape()[-2] && weights.size() > 0,
          "{}: the input {} and the weights {} do not fit [..., {}, in] and [{}, in, out]", name, x.shape(),
          weights.shape(), axes == 1 ? "length" : "height, width", axes == 1 ? "kernel" : "rows, columns");
  const Shape out = weights.shape().from(-1);
  if (bias.defined()) require(bias.shape() == out, "{}: the bias is {}, but must be {}", name, bias.shape(), out);
  require(dilation > 0 && dilation <= 1 << 20, "{}: the dilation must be from 1 to 2^20, but is {}", name, dilation);

  const Index rows = axes == 1 ? 1 : weights.shape()[0];
  const Index columns = weights.shape()[-3];
  const auto window = [=](Index rounding) {
    return kernels::Window{rows, columns, dilation, (dilation * (rows - 1) + rounding) / 2,
                           (dilation * (columns - 1) + rounding) / 2};
  };
  const auto images = [axes](const Array& values) {
    const Shape& shape = values.shape;
    return kernels::reshape(kernels::contiguous(values),
                            Shape{shape.before(-axes - 1).elements(), axes == 1 ? 1 : shape[-3]} + shape.from(-2));
  };
  const auto forward = [=](Call& call) {
    const Array start = call.inputs[2].defined() ? kernels::contiguous(call[2]) : Array{};
    return kernels::reshape(kernels::convolve(images(call[0]), call[1], start, window(0)), call.shape);
  };
  const auto backward = [=](const Array& grad, const Call& call, InputGradients& inputs) {
    const Array g = images(grad);
    if (inputs.wanted(0)) {
      const Tensor reversed = transpose(flip(call.inputs[1], in_sequence(axes)));
      inputs.add(0, kernels::reshape(kernels::convolve(g, reversed, {}, window(1)), inputs.shape(0)));
    }
    if (inputs.wanted(1))
      inputs.add(1, kernels::reshape(kernels::correlate(images(call[0]), g, window(0)), inputs.shape(1)));
    if (inputs.wanted(2)) inputs.add(2, pairgrad::sum_to(g, inputs.shape(2)));
  };
  return operate({.name = name,
                  .axes = axes == 1 ? "...WI,KIO,O->...WO" : "...HWI,KKIO,O->...HWO",
                  .shape = x.shape().before(-1) + out,
                  .dtype = x.dtype(),
                  .forward = forward,
                  .reads = partners_of(x, weights),
                  .backward = backward,
                  .depth = weights.shape().before(-1).elements()},
                 {x, weights, bias});
}

}  // namespace

Tensor conv1d(const Input& input, Tensor weights, Tensor bias, Count dilation) {
  return convolution("conv1d", 1, input, std::move(weights), std::move(bias), dilation);
}

Tensor conv2d(const Input& input, Tensor weights, Tensor bias, Count dilation) {
  return convolution("conv2d", 2, input, std::move(weights), std::move(bias), dilation);
}

}  // namespace pairgrad
