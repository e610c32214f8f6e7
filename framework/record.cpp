#include "pairgrad/framework/record.hpp"

#include "pairgrad/framework/recording.hpp"

namespace pairgrad {

bool InputGradients::wanted(std::size_t input) const {
  require(input < slots_.size(), "{}: its gradient rule names input {}, but it recorded only {}", operation_, input,
          slots_.size());
  return slots_[input] != Recording::untracked;
}

void InputGradients::add(std::size_t input, Tensor gradient) {
  if (!wanted(input)) return;
  const Recording::Slot& slot = recording_.slot(slots_[input]);
  require(gradient.defined(), "{}: the gradient of input {} is undefined", operation_, input);
  require(gradient.shape() == slot.shape && gradient.dtype() == slot.dtype,
          "{}: input {} is {} {}, but its gradient is {} {}", operation_, input, slot.dtype, slot.shape,
          gradient.dtype(), gradient.shape());
  Observer::tell_finished(operation_, true, recording_.add_gradient(slots_[input], std::move(gradient)));
}

kernels::Array InputGradients::take(std::size_t input) {
  return wanted(input) ? recording_.take_gradient(slots_[input]).release() : kernels::Array{};
}

void record_many(std::string_view name, std::span<Tensor> outputs, std::span<const Tensor> inputs, GradientRule rule) {
  for (Tensor& output : outputs) {
    if (output.trace().owner != Trace::constant) output = output.traced({});
    Observer::tell_finished(name, false, output);
  }
  if (Recording* recording = Recording::active()) {
    recording->add({std::string(name), recording->slots_of(inputs), std::move(rule)}, outputs);
  }
}

bool is_tracked(const Tensor& x) {
  const Recording* recording = Recording::active();
  return recording && recording->tracks(x.trace());
}

}  // namespace pairgrad
