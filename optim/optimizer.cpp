#include "optimizer.hpp"

#include <numeric>

#include "../framework/ops.hpp"
#include "../framework/runtime/threads.hpp"
#include "update.hpp"

namespace pairgrad {
namespace {

// Calls work(i) for each of some tensors: for the small ones side by side, while a large one's kernels share it out.
void for_each_size(const std::vector<Index>& sizes, const std::function<void(std::size_t)>& work) {
  const Index total = std::accumulate(sizes.begin(), sizes.end(), Index{0});
  std::vector<std::size_t> small;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (total < 8192 || sizes[i] > std::max<Index>(65536, total / threads())) {
      work(i);
    } else {
      small.push_back(i);
    }
  }
  kernels::parallel_for(std::ssize(small), [&](Index i) {
    const NoGrad paused;
    const AtOnce at_once;
    work(small[i]);
  });
}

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

double Optimizer::learning_rate_after(Index steps) const {
  const double factor = recipe_.schedule ? recipe_.schedule(steps) : 1;
  require(factor >= 0, "{}: the schedule gives {} after {} steps", recipe_.name, factor, steps);
  return factor * recipe_.options.at("learning_rate");
}

void Optimizer::check_coverage(const Gradients& gradients) const {
  for (const auto& [identity, gradient] : gradients.by_parameter()) {
    require(known_.contains(identity),
            "{}: the loss uses a parameter of shape {} that the optimizer was not given. Add it to its module's visit, "
            "or to the optimizer's list; or, to leave it untrained, freeze it or give the optimizer "
            "Parameters(...).only(...)",
            recipe_.name, gradient.shape());
  }
  for (const Trained& trained : trained_) {
    require(trained.parameter.frozen() || !gradients.missed(trained.parameter), "{}: {} {}", recipe_.name, trained.path,
            gradients.advice());
  }
}

void Optimizer::update(Slot& /*slot*/, const Tensor& /*gradient*/, double /*rate*/) const {
  fail("{}: an optimizer of your own must override update", recipe_.name);
}

void Optimizer::refuse(std::string_view fault, std::string_view advice) const {
  fail("{}, step {}: {}, so nothing was changed; {}", recipe_.name, steps_ + 1, fault, advice);
}

double Optimizer::step(const Gradients& gradients) {
  const NoGrad paused;
  check_coverage(gradients);
  if (const auto* cosine = recipe_.schedule.target<detail::Cosine>()) {
    require(cosine->floor > 0 || steps_ <= cosine->steps,
            "{}: its cosine schedule reached a rate of 0 after {} steps; lengthen it, or give it a floor", recipe_.name,
            cosine->steps);
  }

  std::vector<Update> updates;
  std::vector<Index> sizes;
  for (Trained& trained : trained_) {
    if (trained.parameter.frozen() || !gradients.contains(trained.parameter)) continue;
    updates.emplace_back(*this, trained, gradients[trained.parameter]);
    sizes.push_back(trained.parameter.shape().elements());
  }
  std::vector<double> squares(updates.size());
  for_each_size(sizes, [&](std::size_t i) { squares[i] = updates[i].measure(); });
  double total = 0;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    if (!std::isfinite(total += squares[i])) updates[i].refuse_gradient(gradients.loss());
  }
  if (!std::isfinite(gradients.loss())) refuse("the loss is not finite");

  const double norm = std::sqrt(total);
  const double limit = recipe_.options.at("max_gradient_norm");
  const double scale = limit > 0 ? std::min(1.0, limit / (norm + 1e-6)) : 1;
  const double rate = learning_rate();
  for_each_size(sizes, [&](std::size_t i) { updates[i].prepare(rate, scale); });
  for_each_size(sizes, [&](std::size_t i) { updates[i].apply(); });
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
  for (const auto& [path, parameter, slot, largest, updated_at] : trained_) {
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
  for (auto& [path, parameter, slot, largest, updated_at] : trained_) {
    updated_at = -1;
    slot.updates = static_cast<Index>(state.at(path + "/updates").item());
    for (std::size_t i = 0; i < slot.moments.size(); ++i) slot.moments[i] = state.at(path + '/' + recipe_.moments[i]);
  }
}

}  // namespace pairgrad
