#include "tape.hpp"

#include "../kernels/map.hpp"
#include "observer.hpp"
#include "recording.hpp"
#include "scheduler.hpp"

namespace pairgrad {
namespace {

std::string_view advice_on(const Leaves& missed) {
  if (missed.through_gradient) {
    return "went into the loss through a gradient from Tape::backward, which cannot be differentiated again; compute "
           "that gradient with pg::grad under this tape, or, for a constant, pass it through stop_gradient";
  }
  return "went into the loss by a path that the tape did not record, so its gradient is lost: through a tensor that "
         "was computed before the Tape opened, under another Tape or on another thread, that left recompute without "
         "being returned, that record did not list as an input, or that holds a parameter's old value. Compute that "
         "tensor under this Tape, from the Parameter itself, or, for a constant, use NoGrad or stop_gradient";
}

}  // namespace

Tape::Tape() : recording_(std::make_shared<Recording>(Recording::Scope{})) {
  require(!Recording::current()->is_open(),
          "Tape: another tape is recording. For a gradient inside a loss, use pg::grad; otherwise call that tape's "
          "backward first, or pause it with NoGrad");
  context().recording = recording_;
  Observer::tell(&Observer::resumed);
}

Tape::~Tape() { recording_->clear(); }

Tensor Tape::watch(const Tensor& x) {
  require(recording_->is_open(), "watch: this tape has already run backward; open a new Tape");
  require(is_float(x.dtype()), "watch: the tensor is {}, but only float types have gradients", x.dtype());
  if (watched_.contains(x.origin().place)) return x;
  require(!recording_->has_used(x),
          "watch: this tensor of shape {} has been used under the tape already, and its gradient would lack that use; "
          "watch it first, or, if that use is meant as a constant, give it stop_gradient(x)",
          x.shape());
  return recording_->tracks(x) ? watch_tracked(compute(x)) : watch_input(x);
}

// Returns the same numbers with a slot of their own. No node leads to that slot, so the gradient stays there.
Tensor Tape::watch_input(const Tensor& x) {
  // It is the same leaf to every tape, so that a later one can tell what was computed from it under this one.
  Identity leaf = 0;
  x.value().watched_as.compare_exchange_strong(leaf, new_identity());
  leaf = x.value().watched_as;
  // The tape did not see how `x` was computed, so the leaves behind it are missed.
  Leaves behind = x.origin().depends_on;
  behind.identities -= IdentitySet(leaf);
  const Place place{recording_->identity(), recording_->new_slot(x.shape(), x.dtype())};
  Tensor watched(x.array(), {.source = Source::recorded, .place = place, .depends_on = behind, .missed = behind});
  watched.value().origin.name(leaf);
  watched.value().watched_as = leaf;
  watched_[place] = place.slot;
  return watched;
}

// The gradient of an intermediate result goes on to its inputs, so a node copies it to a spare slot on its way.
Tensor Tape::watch_tracked(const Tensor& x) {
  if (x.origin().leaf == 0) x.value().origin.name(x.value().watched_as = new_identity());
  const Index slot = recording_->slot_of(x);
  const Index spare = watched_[x.origin().place] = recording_->new_slot(x.shape(), x.dtype());
  const auto copy = [](std::span<Tensor> grads, InputGradients& inputs) {
    for (const std::size_t input : {0, 1}) inputs.add(input, grads[0]);
  };
  recording_->add({"watch", {slot, spare}, {slot}, copy});
  return x;
}

Gradients Tape::backward(Tensor loss, const Tensor& cotangent) {
  require(recording_->is_open(), "backward: this tape has already run backward; open a new Tape for each pass");
  require(!loss.is_constant(),
          "backward: there is no path to the loss from a watched tensor or a parameter that is not frozen; open the "
          "Tape before computing the loss, and watch its input");
  require(recording_->tracks(loss),
          "backward: this tape recorded no path to the loss; open the Tape before computing it. What it depends on {}",
          advice_on(loss.origin().depends_on));
  require(cotangent.defined() || loss.size() == 1,
          "backward: the loss has shape {}; reduce it with sum or mean, or pass a cotangent", loss.shape());
  require(!cotangent.defined() || cotangent.shape() == loss.shape(),
          "backward: the cotangent must have the output's shape, {}", loss.shape());

  Gradients gradients;
  gradients.depends_on_ = loss.origin().depends_on;
  if (cotangent.defined()) gradients.depends_on_ |= cotangent.origin().depends_on;
  gradients.missed_ = loss.origin().missed;
  compute({&loss, 1}, Purpose::backward);
  gradients.loss_ = loss.size() == 1 ? loss.item() : 0;

  // The loss's gradient with respect to itself is 1. The nodes carry that back to the parameters' slots.
  recording_->add_gradient(recording_->slot_of(loss),
                           cotangent.defined() ? kernels::cast(cotangent, loss.dtype())
                                               : kernels::reshape(kernels::scalar(1, loss.dtype()), loss.shape()));
  loss = {};
  Observer::tell(&Observer::resumed);
  recording_->unwind();
  for (const auto& [parameter, slot] : recording_->imports()) {
    if (Tensor gradient = recording_->take_gradient(slot); gradient.defined()) {
      gradients.by_parameter_[parameter.owner] = std::move(gradient);
    }
  }
  for (const auto& [place, slot] : watched_) gradients.by_watched_[place] = recording_->take_gradient(slot);
  recording_->clear();
  return gradients;
}

// A gradient is a function of all that the loss is, though no tape has seen how. Its origin says so, and a later tape
// will then refuse to take it for a constant.
Tensor Gradients::returned(const Tensor& gradient, const Shape& shape, DType dtype) const {
  return {gradient.defined() ? gradient.array() : kernels::zeros(shape, dtype),
          {.source = Source::unrecorded, .depends_on = {depends_on_.identities, true}}};
}

Tensor Gradients::operator[](const Trainable& parameter) const {
  require(!missed(parameter), "gradients: this parameter of shape {} {}", parameter.shape(), advice());
  return returned(contains(parameter) ? by_parameter_.at(parameter.identity()) : Tensor{}, parameter.shape(),
                  parameter.dtype());
}

Tensor Gradients::operator[](const Tensor& watched) const {
  return returned(contains(watched) ? by_watched_.at(watched.origin().place) : Tensor{}, watched.shape(),
                  watched.dtype());
}

bool Gradients::contains(const Tensor& watched) const {
  require(by_watched_.contains(watched.origin().place),
          "gradients: this tensor of shape {} was not watched; write x = tape.watch(x) before using x",
          watched.shape());
  require(!missed_.contains(watched.origin().leaf), "gradients: this tensor of shape {} {}", watched.shape(), advice());
  return by_watched_.at(watched.origin().place).defined();
}

std::string_view Gradients::advice() const { return advice_on(missed_); }

void Gradients::set(const Trainable& parameter, const Tensor& gradient) {
  require(gradient.shape() == parameter.shape() && gradient.dtype() == parameter.dtype(),
          "gradients: the parameter is {} {}, but its gradient is {} {}", parameter.dtype(), parameter.shape(),
          gradient.dtype(), gradient.shape());
  by_parameter_[parameter.identity()] = gradient;
  missed_.identities -= IdentitySet(parameter.identity());
}

void Gradients::add(const Gradients& other, double weight) {
  loss_ += weight * other.loss_;
  depends_on_ |= other.depends_on_;
  missed_ |= other.missed_;
  for (const auto& [identity, gradient] : other.by_parameter_) {
    add_onto(by_parameter_[identity],
             kernels::map(kernels::Formula::multiply, gradient, kernels::scalar(weight, gradient.dtype())));
  }
}

}  // namespace pairgrad
