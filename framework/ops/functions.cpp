#include "functions.hpp"

#include <numbers>

#include "arithmetic.hpp"
#include "call_log.hpp"
#include "definition.hpp"
#include "masks.hpp"

namespace pairgrad {
namespace {

using kernels::Array;
using kernels::Formula;
using T = const Tensor&;

// A function y = f(x). Its rule turns the gradient `g` of y into that of x, which by the chain rule is g f'(x).
struct Unary {
  const char* name;
  Formula forward;
  Tensor (*rule)(T g, T x, T y);
  std::optional<Formula> fused{};   // The rule in one pass, from `g` and the one tensor that it reads
  std::optional<Formula> second{};  // Likewise that rule's own derivative, for the activations that models are full of
  Reads reads = reads::inputs(0);
};

// `f.rule` as one operation in place of several, which speeds up a loss on a gradient. `read` is x or y.
Tensor fused_rule(const Unary& f, T g, T read) {
  const auto fused = [first = *f.fused, second = *f.second](Array h, const Call& call, InputGradients& inputs) {
    if (inputs.wanted(1)) inputs.add(1, kernels::map(second, h, call[0], call[1]));
    if (inputs.wanted(0)) inputs.add(0, kernels::map_over(first, std::move(h), call[1]));
  };
  return dispatch(
      {.name = std::string(f.name) + "'",
       .shape = g.shape(),
       .dtype = g.dtype(),
       .forward = [first = *f.fused](Call& call) { return detail::map_result(call, first, call[0], call[1]); },
       .rule = detail::rule_of([rule = f.rule](std::span<const Tensor> x) { return rule(x[0], x[1], x[1]); }),
       .fused = fused,
       .reads = reads::all_inputs,
       .tiling = {element_wise}},
      {g, read});
}

Tensor unary(const Tensor& input, const Unary& f) {
  const Tensor x = detail::as_float(input);
  const auto forward = [formula = f.forward](Call& call) { return detail::map_result(call, formula, call[0]); };
  const auto rule = [f](T g, const Call& call, InputGradients& inputs) {
    const Tensor& y = call.result;
    inputs.add(0, f.second ? fused_rule(f, g, f.reads.result ? y : call.inputs[0]) : f.rule(g, call.inputs[0], y));
  };
  const auto fused = [formula = f.fused, reads_y = f.reads.result](Array g, const Call& call, InputGradients& inputs) {
    inputs.add(0, kernels::map_over(*formula, std::move(g), reads_y ? call.result : call.inputs[0]));
  };
  return dispatch({.name = f.name,
                   .shape = x.shape(),
                   .dtype = x.dtype(),
                   .forward = forward,
                   .rule = rule,
                   .fused = f.fused ? Operation::FusedRule(fused) : Operation::FusedRule(),
                   .reads = f.reads,
                   .tiling = {element_wise}},
                  {&x, 1});
}

Tensor normal_density(const Tensor& x) {
  return exp(square(x) / -2) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

Tensor normal_distribution(const Tensor& input) {
  return unary(input, {.name = "normal_distribution", .forward = Formula::normal_distribution, .rule = [](T g, T x, T) {
                         return g * normal_density(x);
                       }});
}

}  // namespace

Tensor sigmoid(const Tensor& x) {
  return unary(x, {.name = "sigmoid",
                   .forward = Formula::sigmoid,
                   .rule = [](T g, T, T y) { return g * y * (1 - y); },
                   .fused = Formula::sigmoid_gradient,
                   .second = Formula::sigmoid_second,
                   .reads = reads::result});
}

Tensor exp(const Tensor& x) {
  return unary(x, {.name = "exp",
                   .forward = Formula::exp,
                   .rule = [](T g, T, T y) { return g * y; },
                   .fused = Formula::multiply,
                   .reads = reads::result});
}

Tensor log(const Tensor& x) {
  return unary(
      x, {.name = "log", .forward = Formula::log, .rule = [](T g, T x, T) { return g / x; }, .fused = Formula::divide});
}

Tensor sqrt(const Tensor& x) {
  return unary(x, {.name = "sqrt",
                   .forward = Formula::sqrt,
                   .rule = [](T g, T, T y) { return g / (2 * y); },
                   .fused = Formula::sqrt_gradient,
                   .reads = reads::result});
}

Tensor rsqrt(const Tensor& x) {
  return unary(x, {.name = "rsqrt",
                   .forward = Formula::rsqrt,
                   .rule = [](T g, T, T y) { return -0.5 * g * y * y * y; },
                   .fused = Formula::rsqrt_gradient,
                   .reads = reads::result});
}

Tensor log1p(const Tensor& x) {
  return unary(x, {.name = "log1p", .forward = Formula::log1p, .rule = [](T g, T x, T) { return g / (1 + x); }});
}

Tensor erf(const Tensor& x) {
  const auto rule = [](T g, T x, T) { return g * (2 * std::numbers::inv_sqrtpi) * exp(-square(x)); };
  return unary(x, {.name = "erf", .forward = Formula::erf, .rule = rule});
}

Tensor acos(const Tensor& x) {
  return unary(
      x, {.name = "acos", .forward = Formula::acos, .rule = [](T g, T x, T) { return -g * rsqrt((1 - x) * (1 + x)); }});
}

Tensor tanh(const Tensor& x) {
  return unary(x, {.name = "tanh",
                   .forward = Formula::tanh,
                   .rule = [](T g, T, T y) { return g * (1 - square(y)); },
                   .fused = Formula::tanh_gradient,
                   .second = Formula::tanh_second,
                   .reads = reads::result});
}

Tensor sin(const Tensor& x) {
  return unary(x, {.name = "sin", .forward = Formula::sin, .rule = [](T g, T x, T) { return g * cos(x); }});
}

Tensor cos(const Tensor& x) {
  return unary(x, {.name = "cos", .forward = Formula::cos, .rule = [](T g, T x, T) { return -g * sin(x); }});
}

Tensor floor(const Tensor& x) {
  if (!is_float(x.dtype())) return x;
  return unary(
      x,
      {.name = "floor", .forward = Formula::floor, .rule = [](T g, T, T) { return g * 0; }, .reads = reads::nothing});
}

Tensor sign(const Tensor& x) {
  if (!is_float(x.dtype())) return cast(clamp(x, -1, 1), x.dtype());
  return unary(
      x, {.name = "sign", .forward = Formula::sign, .rule = [](T g, T, T) { return g * 0; }, .reads = reads::nothing});
}

Tensor isnan(const Tensor& x) { return x != x; }  // NOLINT(misc-redundant-expression)

Tensor square(const Tensor& x) {
  if (!is_float(x.dtype())) return x * x;
  return unary(x, {.name = "square",
                   .forward = Formula::square,
                   .rule = [](T g, T x, T) { return g * (2 * x); },
                   .fused = Formula::square_gradient});
}

Tensor abs(const Tensor& x) {
  if (!is_float(x.dtype())) return cast(maximum(x, -x), x.dtype());
  return unary(x, {.name = "abs",
                   .forward = Formula::abs,
                   .rule = [](T g, T x, T) { return where(x > 0, g, where(x < 0, -g, 0)); },
                   .fused = Formula::abs_gradient});
}

Tensor relu(const Tensor& x) {
  if (!is_float(x.dtype())) return maximum(x, false);
  return unary(x, {.name = "relu",
                   .forward = Formula::relu,
                   .rule = [](T g, T, T y) { return where(y, g, 0); },
                   .fused = Formula::relu_gradient,
                   .reads = reads::result});
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  if (!is_float(x.dtype())) return leaky_relu(detail::as_float(x), negative_slope);
  const Array slope = kernels::scalar(negative_slope, x.dtype());
  const auto rule = [=](T g, const Call& call, InputGradients& inputs) {
    inputs.add(0, where(call.inputs[0] > 0, g, g * negative_slope));
  };
  const auto fused = [=](Array g, const Call& call, InputGradients& inputs) {
    inputs.add(0, kernels::map_over(Formula::leaky_relu_gradient, std::move(g), call[0], slope));
  };
  return dispatch({.name = "leaky_relu",
                   .shape = x.shape(),
                   .dtype = x.dtype(),
                   .forward = [=](Call& call) { return detail::map_result(call, Formula::leaky_relu, call[0], slope); },
                   .rule = rule,
                   .fused = fused,
                   .reads = reads::inputs(0),
                   .tiling = {element_wise}},
                  {x});
}

Tensor silu(const Tensor& x) {
  const auto rule = [](T g, T x, T) {
    const Tensor s = sigmoid(x);
    return g * s * (1 + x * (1 - s));
  };
  return unary(x, {.name = "silu",
                   .forward = Formula::silu,
                   .rule = rule,
                   .fused = Formula::silu_gradient,
                   .second = Formula::silu_second});
}

Tensor gelu(const Tensor& x) {
  return unary(x, {.name = "gelu",
                   .forward = Formula::gelu,
                   .rule = [](T g, T x, T) { return g * (normal_distribution(x) + x * normal_density(x)); },
                   .fused = Formula::gelu_gradient,
                   .second = Formula::gelu_second});
}

Tensor softplus(const Tensor& x) {
  return unary(x, {.name = "softplus",
                   .forward = Formula::softplus,
                   .rule = [](T g, T x, T) { return g * sigmoid(x); },
                   .fused = Formula::softplus_gradient,
                   .second = Formula::softplus_second});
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
