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

Parameter Parameter::standing_for(const Tensor& tensor) {
  Parameter parameter(tensor.array());
  parameter.state_->value = tensor;
  parameter.state_->stands_in = true;
  return parameter;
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
  return state_->stands_in || value.origin().leaf == identity() ? value : Tensor(value.array(), state_->origin);
}

void Parameter::assign(const Tensor& value) const {
  require(value.shape() == shape() && value.dtype() == dtype(), "assign: the parameter is {} {}, but the value {} {}",
          dtype(), shape(), value.dtype(), value.shape());
  modify([next = kernels::contiguous(value)](kernels::Array& array) { array = next; });
}

void Parameter::modify(const std::function<void(kernels::Array&)>& change) const {
  require(!state().stands_in, "a parameter that stands for a tensor cannot be changed");
  const std::lock_guard lock(state().mutex);
  // A tensor that holds the old value keeps it. That makes two handles on the memory, so no kernel writes over it.
  Tensor next(std::make_shared<Value>(state_->value.array_if_defined()));
  next.value().origin = state_->origin;
  state_->changed = now();
  if (state_->value.defined()) state_->value.value().replaced_at = state_->changed.load();
  state_->value = std::move(next);
  change(state_->value.value().array);
}

bool Parameter::is_held() const {
  const std::lock_guard lock(state().mutex);
  return state_->value.shared_value().use_count() > 1 || !kernels::is_writable(state_->value);
}

void Parameter::set_frozen(bool frozen) const {
  if (state().frozen.exchange(frozen) != frozen) state_->changed = now();
}

}  // namespace pairgrad
