#include "tape.hpp"

#include "../kernels/map.hpp"
#include "../planner/deferred.hpp"
#include "recording.hpp"

namespace pairgrad {
namespace {

Tensor gradient_or_zeros(const Tensor& gradient, const Shape& shape, DType dtype) {
  return (gradient.defined() ? gradient : Tensor(kernels::zeros(shape, dtype))).traced({Trace::gradient});
}

}  // namespace

Tensor Gradients::operator[](const Parameter& parameter) const {
  require(!missed(parameter), "gradients: this parameter of shape {} {}", parameter.shape(), missed_gradient_advice);
  return gradient_or_zeros(contains(parameter) ? by_parameter_.at(parameter.identity()) : Tensor{}, parameter.shape(),
                           parameter.dtype());
}

Tensor Gradients::operator[](const Tensor& watched) const {
  return gradient_or_zeros(contains(watched) ? by_input_.at(watched.trace()) : Tensor{}, watched.shape(),
                           watched.dtype());
}

bool Gradients::contains(const Tensor& watched) const {
  require(by_input_.contains(watched.trace()),
          "gradients: this tensor of shape {} was not watched; write x = tape.watch(x) before using x",
          watched.shape());
  return by_input_.at(watched.trace()).defined();
}

void Gradients::set(const Parameter& parameter, const Tensor& gradient) {
  require(gradient.shape() == parameter.shape() && gradient.dtype() == parameter.dtype(),
          "gradients: the parameter is {} {}, but its gradient is {} {}", parameter.dtype(), parameter.shape(),
          gradient.dtype(), gradient.shape());
  by_parameter_[parameter.identity()] = gradient;
  missed_.erase(parameter.identity());
}

void Gradients::add(const Gradients& other, double weight) {
  loss_ += weight * other.loss_;
  missed_.insert(other.missed_.begin(), other.missed_.end());
  for (const auto& [identity, gradient] : other.by_parameter_) {
    add_onto(by_parameter_[identity],
             kernels::map(kernels::Formula::multiply, gradient, kernels::scalar(weight, gradient.dtype())));
  }
}

Tape::Tape() : recording_(std::make_shared<Recording>(Recording::Kind::tape)) {
  require(!Recording::current()->records(),
          "Tape: another tape is recording, and second derivatives are not supported; call its backward first, or "
          "pause it with NoGrad");
  context().recording = recording_;
  Observer::tell(&Observer::resumed);
}

Tape::~Tape() { recording_->clear(); }

Tensor Tape::watch(const Tensor& x) {
  require(!recording_->closed(), "watch: this tape has already run backward; open a new Tape");
  require(is_float(x.dtype()), "watch: the tensor is {}, but only float types have gradients", x.dtype());
  if (watched_.contains(x.trace())) return x;
  Tensor watched = recording_->leaf(compute(x));
  const Index slot = watched.trace().slot;
  if (recording_->tracks(x.trace()) || x.trace().owner == Trace::unrecorded) {
    // An intermediate result, whose gradient must also go on to where it came from.
    const auto pass_on = [](std::span<Tensor> grads, InputGradients& inputs) {
      for (const std::size_t input : {0, 1}) inputs.add(input, grads[0]);
    };
    recording_->add("watch", recording_->slots_of(std::array{x, watched}), {&watched, 1}, pass_on);
  }
  watched_[watched.trace()] = slot;
  return watched;
}

Gradients Tape::backward(Tensor loss, const Tensor& cotangent) {
  require(!recording_->closed(), "backward: this tape has already run backward; open a new Tape for each pass");
  require(recording_->tracks(loss.trace()),
          "backward: this tape recorded no path to the loss from a watched tensor or a parameter that is not frozen; "
          "open the Tape before computing the loss (second derivatives are not supported)");
  require(cotangent.defined() || loss.size() == 1,
          "backward: the loss has shape {}; reduce it with sum or mean, or pass a cotangent", loss.shape());
  require(!cotangent.defined() || cotangent.shape() == loss.shape(),
          "backward: the cotangent must have the output's shape, {}", loss.shape());

  const Index root = recording_->slots_of({&loss, 1})[0];
  compute_for_backward({&loss, 1});
  Gradients gradients;
  gradients.loss_ = loss.size() == 1 ? loss.item() : 0;
  recording_->add_gradient(root, cotangent.defined()
                                     ? kernels::cast(cotangent, loss.dtype())
                                     : kernels::reshape(kernels::scalar(1, loss.dtype()), loss.shape()));
  loss = {};
  Observer::tell(&Observer::resumed);
  recording_->unwind();
  for (const auto& [parameter, slot] : recording_->imports()) {
    if (Tensor gradient = recording_->take_gradient(slot); gradient.defined()) {
      gradients.by_parameter_[parameter.slot] = std::move(gradient);
    }
  }
  if (const auto& missed = recording_->missed)
    gradients.missed_ = {missed->parameters.begin(), missed->parameters.end()};
  for (const auto& [trace, slot] : watched_) gradients.by_input_[trace] = recording_->take_gradient(slot);
  recording_->clear();
  return gradients;
}

}  // namespace pairgrad
