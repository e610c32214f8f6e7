#include "functions.hpp"

#include "../kernels/on_xtensor.hpp"
#include "arithmetic.hpp"
#include "mapping.hpp"
#include "masks.hpp"

namespace pairgrad {
namespace {

using kernels::Formula;

enum class Keeps { input, output };

// `backward` takes the gradient and the one tensor that is kept for it.
Tensor unary(const char* name, const Tensor& input, Formula forward, Formula backward, Keeps keeps) {
  const Tensor x = detail::as_float(input);
  return operate({.name = name,
                  .axes = element_wise,
                  .shape = x.shape(),
                  .dtype = x.dtype(),
                  .forward = [=](Call& call) { return detail::map_result(call, forward, call[0]); },
                  .reads = {keeps == Keeps::input ? 1U : 0U, keeps == Keeps::output},
                  .backward =
                      [=](kernels::Array grad, const Call& call, InputGradients& inputs) {
                        const Tensor& kept = keeps == Keeps::input ? call.inputs[0] : call.result;
                        inputs.add(0, kernels::map_over(backward, std::move(grad), kept));
                      }},
                 {&x, 1});
}

// The same, for one that has no vector kernel. `slope` takes the input.
template <class Slope>
Tensor plain_unary(const char* name, const Tensor& input, kernels::Array (*forward)(const kernels::Array&),
                   Slope slope) {
  const Tensor x = detail::as_float(input);
  const auto backward = [=](const Tensor& grad, const Call& call, InputGradients& inputs) {
    inputs.add(0, grad * slope(call.inputs[0]));
  };
  return operate(
      {name, element_wise, x.shape(), x.dtype(), [=](Call& call) { return forward(call[0]); }, {1}, backward}, {x});
}

}  // namespace

Tensor exp(const Tensor& x) { return unary("exp", x, Formula::exp, Formula::multiply, Keeps::output); }

Tensor log(const Tensor& x) { return unary("log", x, Formula::log, Formula::divide, Keeps::input); }

Tensor sqrt(const Tensor& x) { return unary("sqrt", x, Formula::sqrt, Formula::sqrt_gradient, Keeps::output); }

Tensor tanh(const Tensor& x) { return unary("tanh", x, Formula::tanh, Formula::tanh_gradient, Keeps::output); }

Tensor sin(const Tensor& x) { return plain_unary("sin", x, kernels::sin, cos); }

Tensor cos(const Tensor& x) {
  return plain_unary("cos", x, kernels::cos, [](const Tensor& v) { return -sin(v); });
}

Tensor floor(const Tensor& x) {
  return is_float(x.dtype()) ? plain_unary("floor", x, kernels::floor, [](const Tensor& /*v*/) { return 0; }) : x;
}

Tensor isnan(const Tensor& x) { return x != x; }  // NOLINT(misc-redundant-expression)

Tensor square(const Tensor& x) {
  if (!is_float(x.dtype())) return x * x;
  return unary("square", x, Formula::square, Formula::square_gradient, Keeps::input);
}

Tensor abs(const Tensor& x) {
  if (!is_float(x.dtype())) return cast(maximum(x, -x), x.dtype());
  return unary("abs", x, Formula::abs, Formula::abs_gradient, Keeps::input);
}

Tensor sigmoid(const Tensor& x) {
  return unary("sigmoid", x, Formula::sigmoid, Formula::sigmoid_gradient, Keeps::output);
}

Tensor relu(const Tensor& x) {
  if (!is_float(x.dtype())) return maximum(x, false);
  return unary("relu", x, Formula::relu, Formula::relu_gradient, Keeps::output);
}

Tensor silu(const Tensor& x) { return unary("silu", x, Formula::silu, Formula::silu_gradient, Keeps::input); }

Tensor gelu(const Tensor& x) { return unary("gelu", x, Formula::gelu, Formula::gelu_gradient, Keeps::input); }

Tensor softplus(const Tensor& x) {
  return unary("softplus", x, Formula::softplus, Formula::softplus_gradient, Keeps::input);
}

Tensor gated(Tensor value, Tensor logits, const Tensor& mask) {
  detail::require_one_float_type("gated", {&value, &logits});
  require(value.shape() == logits.shape(), "gated: the value {} and the logits {} must have one shape", value.shape(),
          logits.shape());
  if (!mask.defined()) return value * sigmoid(logits);
  require_same_axes("gated", "mask", mask, value.shape());
  return cast(mask, value.dtype()) * (value * sigmoid(logits));
}

}  // namespace pairgrad
