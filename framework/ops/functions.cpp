#include "pairgrad/framework/ops/functions.hpp"

#include <numbers>

#include "pairgrad/framework/kernels/map.hpp"
#include "pairgrad/framework/ops/arithmetic.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {
namespace {

using kernels::choose;
using kernels::logistic;

enum class Keeps { input, output };

// `backward` takes the gradient and the one tensor that is kept for it.
template <class Forward, class Backward>
Tensor unary(std::string_view name, const Tensor& input, Keeps keeps, Forward forward, Backward backward) {
  const Tensor x = detail::as_float(input);
  const Tensor y = kernels::map(forward, x);
  return record(name, y, {x}, [backward, kept = keeps == Keeps::input ? x : y](const Tensor& grad, auto& inputs) {
    inputs.add(0, kernels::map(backward, grad, kept));
  });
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
  if (!is_float(x.dtype())) return maximum(x, -x);
  return unary(
      "abs", x, Keeps::input, [](auto v) { return xsimd::abs(v); },
      []<class V>(V grad, V v) { return choose(v == V(0), V(0), choose(v < V(0), -grad, grad)); });
}

Tensor sigmoid(const Tensor& x) {
  return unary(
      "sigmoid", x, Keeps::output, [](auto v) { return logistic(v); },
      []<class V>(V grad, V y) { return grad * y * (V(1) - y); });
}

Tensor relu(const Tensor& x) {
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
  require(!is_tracked(mask), "gated: the mask gets no gradient; pass it through stop_gradient, or multiply by it");
  const kernels::Array factor = mask.defined() ? kernels::cast(mask, value.dtype()) : kernels::scalar(1, value.dtype());
  require(broadcasts_to(factor.shape, value.shape()), "gated: the mask {} does not broadcast to {}", factor.shape,
          value.shape());
  const kernels::Array gate = kernels::map([](auto v) { return logistic(v); }, logits);
  const auto product = [](auto a, auto b, auto c) { return a * b * c; };
  return record(
      "gated", kernels::map(product, value, gate, factor), {value, logits}, [=](const Tensor& grad, auto& inputs) {
        kernels::Array d_value = kernels::map(product, grad, gate, factor);
        inputs.add(1, kernels::map([]<class V>(V d, V v, V g) { return d * v * (V(1) - g); }, d_value, value, gate));
        inputs.add(0, std::move(d_value));
      });
}

}  // namespace pairgrad
