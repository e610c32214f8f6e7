#include "pairgrad/optim/optimizer.hpp"

#include "pairgrad/framework/ops.hpp"

namespace pairgrad {
namespace {

// In float64, where the squares of finite float32 values cannot overflow.
double sum_of_squares(const Tensor& x) { return sum(square(cast(x, DType::float64))).item(); }

}  // namespace

Optimizer::Optimizer(const Parameters& parameters, Recipe recipe) : recipe_(std::move(recipe)) {
  settings_["name"] = recipe_.name;
  for (const auto& [option, value] : recipe_.options) {
    require(value >= 0 && std::isfinite(value), "{}: {} must be finite and not negative, but is {}", recipe_.name,
            option, value);
    settings_[option] = fmt::to_string(value);
  }
  std::set<Index> taken;
  for (const auto& [path, parameter, selected] : parameters.entries()) {
    known_.insert(parameter.identity());
    if (!selected || !taken.insert(parameter.identity()).second) continue;
    trained_.push_back(
        {path, parameter, {{}, std::vector(recipe_.moments.size(), zeros(parameter.shape(), parameter.dtype()))}});
  }
  require(!trained_.empty(), "{}: there is no parameter to train; does visit name them?", recipe_.name);
}

double Optimizer::learning_rate() const {
  const double factor = recipe_.schedule ? recipe_.schedule(steps_) : 1;
  require(factor >= 0, "{}: the schedule gives {} after {} steps", recipe_.name, factor, steps_);
  return factor * recipe_.options.at("learning_rate");
}

void Optimizer::check_coverage(const Gradients& gradients) const {
  for (const auto& [identity, gradient] : gradients.by_parameter()) {
    require(known_.contains(identity),
            "{}: the loss uses a parameter of shape {} that the optimizer was not given. Add it to its module's visit; "
            "or, to leave it untrained, freeze it or give the optimizer Parameters(...).only(...)",
            recipe_.name, gradient.shape());
  }
}

double Optimizer::step(const Gradients& gradients) {
  const NoGrad paused;
  check_coverage(gradients);
  const auto require_finite = [&](double value, std::string_view what, std::string_view path) {
    require(std::isfinite(value),
            "{}, step {}: {}{}{} is not finite, so nothing was changed; FiniteCheck finds the cause", recipe_.name,
            steps_ + 1, std::isfinite(gradients.loss()) || path.empty() ? "" : "the loss is not finite, and ", what,
            path);
  };

  std::vector<std::pair<Trained*, Slot>> changes;
  double squares = 0;
  for (Trained& trained : trained_) {
    if (trained.parameter.frozen() || !gradients.contains(trained.parameter)) continue;
    squares += sum_of_squares(gradients[trained.parameter]);
    require_finite(squares, "the gradient of ", trained.path);
    changes.emplace_back(&trained, Slot{trained.parameter, trained.slot.moments, trained.slot.updates + 1});
  }
  require_finite(gradients.loss(), "the loss", "");

  const double norm = std::sqrt(squares);
  const double limit = recipe_.options.at("max_gradient_norm");
  const double scale = limit > 0 ? std::min(1.0, limit / (norm + 1e-6)) : 1;
  const double rate = learning_rate();
  for (auto& [trained, slot] : changes) {
    const Tensor gradient = gradients[trained->parameter];
    update(slot, scale < 1 ? gradient * scale : gradient, rate);
    double total = sum(slot.value).item();
    if (!std::isfinite(total) && !std::isfinite(sum(trained->parameter).item())) total = 0;  // A bias may hold -inf.
    for (const Tensor& moment : slot.moments) total += sum(moment).item();
    require_finite(total, "the update of ", trained->path);
  }
  for (auto& [trained, slot] : changes) {
    trained->parameter.assign(std::exchange(slot.value, {}));
    trained->slot = std::move(slot);
  }
  ++steps_;
  return norm;
}

std::map<std::string, Parameter> Optimizer::parameters() const {
  std::map<std::string, Parameter> all;
  for (const Trained& trained : trained_) all[trained.path] = trained.parameter;
  return all;
}

NamedTensors Optimizer::state() const {
  NamedTensors state{{"steps", tensor(steps_)}};
  for (const auto& [path, parameter, slot] : trained_) {
    state[path + "/updates"] = tensor(slot.updates);
    for (std::size_t i = 0; i < slot.moments.size(); ++i) state[path + '/' + recipe_.moments[i]] = slot.moments[i];
  }
  return state;
}

void Optimizer::set_state(const NamedTensors& state) {
  const NamedTensors own = this->state();
  for (const auto& [name, x] : own) {
    require(state.contains(name) && state.at(name).shape() == x.shape() && state.at(name).dtype() == x.dtype(),
            "{}: the saved state has no {} that is {} {}", recipe_.name, name, x.dtype(), x.shape());
  }
  for (const auto& [name, x] : state)
    require(own.contains(name), "{}: the saved {} has no place here", recipe_.name, name);
  steps_ = static_cast<Index>(state.at("steps").item());
  for (auto& [path, parameter, slot] : trained_) {
    slot.updates = static_cast<Index>(state.at(path + "/updates").item());
    for (std::size_t i = 0; i < slot.moments.size(); ++i) slot.moments[i] = state.at(path + '/' + recipe_.moments[i]);
  }
}

}  // namespace pairgrad
