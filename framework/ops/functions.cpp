#include "pairgrad/framework/ops/functions.hpp"

#include <numbers>

#include "pairgrad/framework/ops/arithmetic.hpp"
#include "pairgrad/framework/ops/mapping.hpp"
#include "pairgrad/framework/ops/masks.hpp"

namespace pairgrad {
namespace {

using kernels::choose;
using kernels::logistic;

enum class Keeps { input, output };

// `backward` takes the gradient and the one tensor that is kept for it.
template <class Forward, class Backward>
Tensor unary(const char* name, const Tensor& input, Keeps keeps, Forward forward, Backward backward) {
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
                        inputs.add(0, detail::map_over(backward, std::move(grad), kept));
                      }},
                 {x});
}

template <class V>
V normal_distribution(V x) {
  return V(0.5) * (V(1) + xsimd::erf(x * V(std::numbers::sqrt2 / 2)));
}

template <class V>
V normal_density(V x) {
  return kernels::exp_of_negative(V(-0.5) * x * x) * V(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

}  // namespace

Tensor exp(const Tensor& x) {
  return unary(
      "exp", x, Keeps::output, [](auto v) { return kernels::exponential(v); }, std::multiplies<>{});
}

Tensor log(const Tensor& x) {
  return unary(
      "log", x, Keeps::input, [](auto v) { return kernels::logarithm(v); }, std::divides<>{});
}

Tensor sqrt(const Tensor& x) {
  return unary(
      "sqrt", x, Keeps::output, [](auto v) { return xsimd::sqrt(v); },
      [](auto grad, auto y) { return grad / (y + y); });
}

Tensor tanh(const Tensor& x) {
  return unary(
      "tanh", x, Keeps::output, [](auto v) { return xsimd::tanh(v); },
      []<class V>(V grad, V y) { return grad * (V(1) - y * y); });
}

Tensor square(const Tensor& x) {
  if (!is_float(x.dtype())) return x * x;
  return unary(
      "square", x, Keeps::input, [](auto v) { return v * v; }, [](auto grad, auto v) { return grad * (v + v); });
}

Tensor abs(const Tensor& x) {
  if (!is_float(x.dtype())) return cast(maximum(x, -x), x.dtype());
  return unary(
      "abs", x, Keeps::input, [](auto v) { return xsimd::abs(v); },
      []<class V>(V grad, V v) { return choose(v > V(0), grad, choose(v < V(0), -grad, V(0))); });
}

Tensor sigmoid(const Tensor& x) {
  return unary(
      "sigmoid", x, Keeps::output, [](auto v) { return logistic(v); },
      []<class V>(V grad, V y) { return grad * y * (V(1) - y); });
}

Tensor relu(const Tensor& x) {
  if (!is_float(x.dtype())) return maximum(x, false);
  return unary(
      "relu", x, Keeps::output, []<class V>(V v) { return choose(v <= V(0), V(0), v); },
      []<class V>(V grad, V y) { return choose(y <= V(0), V(0), grad); });
}

Tensor silu(const Tensor& x) {
  return unary(
      "silu", x, Keeps::input, [](auto v) { return v * logistic(v); },
      []<class V>(V grad, V v) {
        const V gate = logistic(v);
        return grad * gate * (V(1) + v * (V(1) - gate));
      });
}

Tensor gelu(const Tensor& x) {
  return unary(
      "gelu", x, Keeps::input, [](auto v) { return v * normal_distribution(v); },
      [](auto grad, auto v) { return grad * (normal_distribution(v) + v * normal_density(v)); });
}

Tensor softplus(const Tensor& x) {
  return unary(
      "softplus", x, Keeps::input, [](auto v) { return kernels::soft_positive_part(v); },
      [](auto grad, auto v) { return grad * logistic(v); });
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
