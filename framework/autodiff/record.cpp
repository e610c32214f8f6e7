#include "record.hpp"

#include "operation.hpp"
#include "recording.hpp"

namespace pairgrad {

const Tensor& add_onto(Tensor& total, Tensor gradient) {
  if (!gradient.defined()) return total;
  if (!total.defined()) return total = compute(std::move(gradient));
  return total = kernels::accumulate(std::move(total).release(), std::move(gradient).release());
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
  Observer::tell(&Observer::finished, operation_, true, add_onto(sum.total, std::move(gradient)));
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
  if (sum.place && *sum.place) return {so_far, *std::exchange(*sum.place, std::nullopt)};
  return {so_far, kernels::empty(sum.shape, sum.dtype)};
}

void record_many(std::string_view name, std::span<Tensor> outputs, std::span<const Tensor> inputs, GradientRule rule) {
  compute(inputs);  // What made them must come earlier on the tape.
  compute(outputs);
  Recording& recording = *Recording::current();
  std::vector<Index> slots = recording.slots_of(inputs);
  for (Tensor& output : outputs) {
    Observer::tell(&Observer::adopting, output, inputs);
    output = output.array_if_defined();  // Without its history
    if (context().observer) Observer::tell(&Observer::called, Operation{.name = std::string(name)}, inputs, output);
    Observer::tell(&Observer::finished, name, false, output);
    if (slots.empty() && output.defined() && is_float(output.dtype()))
      note_untracked(output, inputs, recording.records());
  }
  recording.add(name, std::move(slots), outputs, std::move(rule));
}

bool is_tracked(const Tensor& x) { return Recording::current()->tracks(x.trace()); }

}  // namespace pairgrad
