#include "optimizer.hpp"

#include <numeric>

#include "../framework/ops.hpp"
#include "../framework/runtime/threads.hpp"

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
            "{}: the loss uses a parameter of shape {} that the optimizer was not given. Add it to its module's visit; "
            "or, to leave it untrained, freeze it or give the optimizer Parameters(...).only(...)",
            recipe_.name, gradient.shape());
  }
  for (const Trained& trained : trained_) {
    require(trained.parameter.frozen() || !gradients.missed(trained.parameter), "{}: {} {}", recipe_.name, trained.path,
            gradients.advice());
  }
}

void Optimizer::descend(Slot& slot, const Tensor& gradient, const kernels::Descent& step) {
  std::vector<kernels::Array> state{slot.value};
  state.insert(state.end(), slot.moments.begin(), slot.moments.end());
  const bool is_finite = kernels::descend(step, gradient, state);
  slot = {state[0], {state.begin() + 1, state.end()}, slot.updates, is_finite};
}

bool Optimizer::update_finitely(Slot& slot, const Tensor& gradient, double rate) const {
  const Slot old = slot;
  const auto update_from = [&](const Tensor& value) {
    slot = {value, old.moments, old.updates};
    update(slot, gradient, rate);
    const auto is_finite = [](const Tensor& x) { return sum(compute(x) * 0).item() == 0; };
    return slot.is_finite ? *slot.is_finite
                          : is_finite(slot.value) && std::all_of(slot.moments.begin(), slot.moments.end(), is_finite);
  };
  if (update_from(old.value)) return true;
  // An infinity that is there already, as in a bias that masks, stays as it is.
  const Tensor pinned = abs(old.value) == std::numeric_limits<double>::infinity();
  const bool is_finite = update_from(where(pinned, 0, old.value));
  slot.value = compute(where(pinned, old.value, slot.value));
  return is_finite;
}

double Optimizer::step(const Gradients& gradients) {
  const NoGrad paused;
  check_coverage(gradients);
  if (const auto* cosine = recipe_.schedule.target<detail::Cosine>()) {
    require(cosine->floor > 0 || steps_ <= cosine->steps,
            "{}: its cosine schedule reached a rate of 0 after {} steps; lengthen it, or give it a floor", recipe_.name,
            cosine->steps);
  }
  const auto require_finite = [&](bool finite, std::string_view what, std::string_view path) {
    require(finite, "{}, step {}: {}{}{} is not finite, so nothing was changed; FiniteCheck finds the cause",
            recipe_.name, steps_ + 1,
            std::isfinite(gradients.loss()) || path.empty() ? "" : "the loss is not finite, and ", what, path);
  };

  std::vector<std::pair<Trained*, Slot>> changes;
  std::vector<Index> sizes;
  for (Trained& trained : trained_) {
    if (trained.parameter.frozen() || !gradients.contains(trained.parameter)) continue;
    changes.emplace_back(&trained, Slot{trained.parameter, trained.slot.moments, trained.slot.updates + 1});
    sizes.push_back(trained.parameter.shape().elements());
  }
  std::vector<double> each_squares(changes.size());
  for_each_size(
      sizes, [&](std::size_t i) { each_squares[i] = kernels::sum_of_squares(gradients[changes[i].first->parameter]); });
  double squares = 0;
  for (std::size_t i = 0; i < changes.size(); ++i) {
    require_finite(std::isfinite(squares += each_squares[i]), "the gradient of ", changes[i].first->path);
  }
  require_finite(std::isfinite(gradients.loss()), "the loss", "");

  const double norm = std::sqrt(squares);
  const double limit = recipe_.options.at("max_gradient_norm");
  const double scale = limit > 0 ? std::min(1.0, limit / (norm + 1e-6)) : 1;
  const double rate = learning_rate();
  for_each_size(sizes, [&](std::size_t i) {
    auto& [trained, slot] = changes[i];
    const Tensor gradient = gradients[trained->parameter];
    require_finite(update_finitely(slot, scale < 1 ? gradient * scale : gradient, rate), "the update of ",
                   trained->path);
  });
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
