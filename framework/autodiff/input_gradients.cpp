#include "input_gradients.hpp"

#include "observer.hpp"

namespace pairgrad {

void add_onto(Tensor& total, Tensor gradient) {
  if (!gradient.defined()) return;
  total = total.defined() ? Tensor(kernels::accumulate(std::move(total).release(), std::move(gradient).release()))
                          : compute(std::move(gradient));
}

bool InputGradients::wanted(std::size_t input) const {
  require(input < slots_.size(), "{}: its gradient rule names input {}, but it recorded only {}", operation_, input,
          slots_.size());
  return slots_[input] != untracked;
}

void InputGradients::add(std::size_t input, Tensor gradient) {
  if (!wanted(input)) return;
  GradientSum& sum = sums_[slots_[input]];
  require(gradient.defined(), "{}: the gradient of input {} is undefined", operation_, input);
  require(gradient.shape() == sum.shape && gradient.dtype() == sum.dtype,
          "{}: input {} is {} {}, but its gradient is {} {}", operation_, input, sum.dtype, sum.shape, gradient.dtype(),
          gradient.shape());
  add_(sum.total, std::move(gradient));
  Observer::tell(&Observer::finished, operation_, true, sum.total);
}

kernels::Array InputGradients::take(std::size_t input) {
  return wanted(input) ? std::move(sums_[slots_[input]].total).release() : kernels::Array{};
}

kernels::Array InputGradients::take_writable(std::size_t input) {
  kernels::Array so_far = take(input);
  if (!wanted(input) || kernels::is_writable(so_far)) return so_far;
  kernels::Array total = kernels::zeros(shape(input), sums_[slots_[input]].dtype);
  if (so_far.defined()) kernels::copy(so_far, total);
  return total;
}

std::pair<kernels::Array, kernels::Array> InputGradients::take_with_memory(std::size_t input) {
  GradientSum& sum = sums_[slots_[input]];
  kernels::Array so_far = take(input);
  if (so_far.defined() && !kernels::is_contiguous(so_far)) so_far = kernels::contiguous(so_far);
  if (kernels::is_writable(so_far)) return {so_far, so_far};
  if (sum.memory && *sum.memory) return {so_far, *std::exchange(*sum.memory, std::nullopt)};
  return {so_far, kernels::empty(sum.shape, sum.dtype)};
}

}  // namespace pairgrad
