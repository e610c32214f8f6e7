#include "parameter.hpp"

#include "../autodiff/context.hpp"
#include "../unrecorded.hpp"

namespace pairgrad {

Parameter::Parameter(const Tensor& initial) : state_(new State{initial.shape(), initial.dtype()}) {
  require(is_float(initial.dtype()), "Parameter: the value is {}, but only float types train", initial.dtype());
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
  Observer::tell(&Observer::reading, *this, value);
  return std::move(value).traced(frozen() ? Trace{} : Trace{Trace::parameter, identity()});
}

void Parameter::assign(const Tensor& value) const {
  require(value.shape() == shape() && value.dtype() == dtype(), "assign: the parameter is {} {}, but the value {} {}",
          dtype(), shape(), value.dtype(), value.shape());
  Tensor next = kernels::contiguous(value);
  next.value().unrecorded = std::make_shared<Unrecorded>(Unrecorded{{identity()}});
  const std::lock_guard lock(state_->mutex);
  state_->changed = now();
  if (state_->value.defined()) state_->value.value().replaced_at = state_->changed.load();
  state_->value = std::move(next);
}

void Parameter::set_frozen(bool frozen) const {
  if (state().frozen.exchange(frozen) != frozen) state_->changed = now();
}

}  // namespace pairgrad
