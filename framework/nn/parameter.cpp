#include "parameter.hpp"

#include "model_observer.hpp"

namespace pairgrad {

Parameter::Parameter(const Tensor& initial)
    : Trainable(initial.shape(), initial.dtype()), state_(new State{{Source::parameter, {identity()}}}) {
  require(is_float(initial.dtype()), "Parameter: the value is {}, but only float types train", initial.dtype());
  state_->origin.name(identity());
  assign(initial);
  state_->changed = 0;
}

Tensor Parameter::value() const {
  if (!defined()) return {};
  const Context& scopes = context();
  require(scopes.replay_of == 0 || state_->changed < scopes.replay_of,
          "recompute: a parameter of shape {} changed after the forward pass; call backward before changing it",
          shape());
  std::unique_lock lock(state_->mutex);
  Tensor value = state_->value;
  lock.unlock();
  Observer::tell(&ModelObserver::reading, *this, value);
  if (frozen()) return value.array();
  return value.origin().leaf == identity() ? value : Tensor(value.array(), state_->origin);
}

void Parameter::assign(const Tensor& value) const {
  require(value.shape() == shape() && value.dtype() == dtype(), "assign: the parameter is {} {}, but the value {} {}",
          dtype(), shape(), value.dtype(), value.shape());
  Tensor next(kernels::contiguous(value), state_->origin);
  const std::lock_guard lock(state_->mutex);
  state_->changed = now();
  if (state_->value.defined()) state_->value.value().replaced_at = state_->changed.load();
  state_->value = std::move(next);
}

void Parameter::set_frozen(bool frozen) const {
  if (state().frozen.exchange(frozen) != frozen) state_->changed = now();
}

}  // namespace pairgrad
