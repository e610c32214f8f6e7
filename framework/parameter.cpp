#include "pairgrad/framework/parameter.hpp"

#include "pairgrad/framework/context.hpp"

namespace pairgrad {

Parameter::Parameter(const Tensor& initial) : state_(std::make_shared<State>(State{kernels::contiguous(initial)})) {
  require(is_float(initial.dtype()), "Parameter: the value is {}, but only float types train", initial.dtype());
}

Tensor Parameter::value() const {
  if (!defined()) return {};
  const Context& scopes = context();
  require(scopes.replay_of == 0 || state_->changed < scopes.replay_of,
          "recompute: a parameter of shape {} changed after the forward pass; call backward before changing it",
          shape());
  Tensor value = state_->value;
  Observer::tell(&Observer::reading, *this, value);
  return frozen() ? value : value.traced({Trace::parameter, identity()});
}

void Parameter::assign(const Tensor& value) const {
  require(value.shape() == shape() && value.dtype() == dtype(), "assign: the parameter is {} {}, but the value {} {}",
          dtype(), shape(), value.dtype(), value.shape());
  state_->value = kernels::contiguous(value);
  state_->changed = now();
}

void Parameter::set_frozen(bool frozen) const {
  if (std::exchange(state().frozen, frozen) != frozen) state_->changed = now();
}

}  // namespace pairgrad
