#include "experiment.hpp"

#include <cmath>

#include "../ops/arithmetic.hpp"
#include "../ops/creation.hpp"
#include "../ops/functions.hpp"
#include "../ops/joining.hpp"
#include "../ops/reductions.hpp"
#include "../ops/shapes.hpp"

namespace pairgrad::detail {

bool is_variable(const Tensor& x) {
  if (!x.defined() || !is_float(x.dtype())) return false;
  return x.size() == 0 || sum(x != 0 && x != 1).item() != 0;
}

Experiment::Experiment(ListFunction function, const std::vector<Tensor>& inputs, const GradcheckOptions& options,
                       bool holds_stopped)
    : function_(std::move(function)),
      inputs_(inputs.size()),
      random_parameters_(options.random_parameters),
      holds_stopped_(holds_stopped),
      rng_(options.seed),
      parameter_seed_(rng_.bits()) {
  for (const Tensor& x : inputs) {
    const bool is_real = x.defined() && is_float(x.dtype());
    variables.push_back({is_real ? compute(cast(constant(x), DType::float64)) : x, 0, is_variable(x)});
  }
}

void Experiment::reading(const Parameter& parameter, Tensor& value) {
  if (phase_ == Phase::unchanged) return;
  const Override paused(context().recording, nullptr);
  const Override not_stopped(context().no_grad, false);
  value = kernels::cast(value, DType::float64);
  if (parameter.identity() > newest_before_) return;  // The function makes it anew on each run.
  const std::lock_guard lock(mutex_);
  const auto is_it = [&](const Variable& variable) { return variable.identity == parameter.identity(); };
  if (const auto known = std::find_if(variables.begin(), variables.end(), is_it); known != variables.end()) {
    value = known->value;
    return;
  }
  if (random_parameters_) {
    // Zero weights would let any gradient pass. The noise is of the size of ordinary initial weights.
    Rng rng(parameter_seed_ + variables.size());
    const Index fan_in = value.rank() > 1 ? std::max<Index>(value.shape()[0], 4) : 16;
    value += randn_like(value, rng) / std::sqrt(fan_in);
  }
  variables.push_back({compute(value), parameter.identity(), !parameter.frozen()});
}

void Experiment::stopping(Tensor& value) {
  const std::lock_guard lock(mutex_);
  stops_gradients = true;
  if (phase_ == Phase::noting_stopped && value.defined()) {
    std::set<std::size_t> behind = stops_behind({&value, 1});
    behind.insert(stopped_.size());
    stops_behind_[value.shared_value()] = std::move(behind);
  }
  if (phase_ == Phase::noting_stopped) stopped_.push_back(value);
  if (phase_ != Phase::holding_stopped || next_stopped_ == stopped_.size()) return;
  const Tensor& held = stopped_[next_stopped_++];
  if (held.defined() && value.defined() && held.shape() == value.shape()) value = held;
}

std::set<std::size_t> Experiment::stops_behind(std::span<const Tensor> tensors) {
  std::set<std::size_t> all;
  for (const Tensor& x : tensors) {
    const auto found = x.defined() ? stops_behind_.find(x.shared_value()) : stops_behind_.end();
    if (found != stops_behind_.end()) all.insert(found->second.begin(), found->second.end());
  }
  return all;
}

void Experiment::called(const Operation& /*operation*/, std::span<const Tensor> inputs, const Tensor& result) {
  if (phase_ == Phase::noting_stopped && result.defined()) stops_behind_[result.shared_value()] = stops_behind(inputs);
}

// What a user's operation stops within its own forward pass must move, or a missing gradient would pass.
void Experiment::recorded(std::string_view /*name*/, std::span<const Tensor> inputs, std::span<const Tensor> given,
                          std::span<const Tensor> outputs, const GradientRule& /*rule*/) {
  if (phase_ != Phase::noting_stopped) return;
  const std::set<std::size_t> outside = stops_behind(inputs);
  for (const std::size_t stop : stops_behind(given)) {
    if (!outside.contains(stop)) stopped_[stop] = {};
  }
  for (const Tensor& output : outputs) {
    if (output.defined()) stops_behind_[output.shared_value()] = outside;
  }
}

// Only the calling thread gets this far with an older Rng, since tiles may not draw from one.
void Experiment::drawing(Rng& rng, Moment created) {
  if (created < began_) borrowed_rngs_.try_emplace(&rng, rng.state());
}

std::vector<Tensor> Experiment::input_values() const {
  std::vector<Tensor> values(inputs_);
  for (std::size_t i = 0; i < inputs_; ++i) values[i] = variables[i].value;
  return values;
}

// So that dropout repeats.
void Experiment::restore_rngs() {
  for (auto& [rng, state] : borrowed_rngs_) rng->set_state(state);
}

void Experiment::try_unchanged(std::vector<Tensor> inputs) {
  const Override phase(phase_, Phase::unchanged);
  const Override narrow(context().least_float, DType::float32);
  std::exception_ptr first_error;
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      function_(inputs);
      return restore_rngs();
    } catch (const Error&) {
      restore_rngs();
      if (!first_error) first_error = std::current_exception();
    }
    // A float32 module may have been given float64 inputs for the check's sake.
    for (Tensor& x : inputs) x = x.defined() && is_float(x.dtype()) ? cast(x, DType::float32) : x;
  }
  std::rethrow_exception(first_error);
}

Tensor Experiment::run(const std::vector<Tensor>& inputs) {
  std::vector<Tensor> flat = function_(inputs);
  restore_rngs();
  std::erase_if(flat, [](const Tensor& output) { return !output.defined(); });
  for (Tensor& output : flat) output = reshape(cast(output, DType::float64), {output.size()});
  return concatenate(flat);
}

std::vector<double> Experiment::outputs() {
  const Override phase(phase_, stopped_.empty() ? Phase::other : Phase::holding_stopped);
  next_stopped_ = 0;
  return run(input_values()).to_vector();
}

double Experiment::largest_result() {
  const AtOnce on_this_thread;
  const Override measuring(largest_, 0.0);
  outputs();
  return *largest_;
}

void Experiment::finished(std::string_view /*operation*/, bool /*backward*/, const Tensor& result) {
  if (!largest_ || !result.defined()) return;
  for (const double value : result.to_vector())
    largest_ = std::max(*largest_, std::isfinite(value) ? std::abs(value) : 0);
}

double Experiment::random_weight() {
  const double value = 2 * rng_.uniform() - 1;
  return value + std::copysign(0.5, value);
}

void Experiment::start() {
  const std::vector<double> first = outputs();
  const auto is_finite = [](double value) { return std::isfinite(value); };
  if (!std::all_of(first.begin(), first.end(), is_finite)) {
    faults = {
        "the output holds a NaN or an infinity; if a parameter must stay near its value, set random_parameters = "
        "false"};
    return;
  }
  if (outputs() != first)
    faults.emplace_back("the function gives another result each time, so it has no derivative to check");
  // A huge output, such as a masked logit, weighs less, or its rounding would drown the others.
  for (const double value : first) cotangent_.push_back(random_weight() / std::max(1.0, std::abs(value) / 100));
}

void Experiment::differentiate() {
  if (holds_stopped_) {
    const Override phase(phase_, Phase::noting_stopped);
    stopped_.clear();
    stops_behind_.clear();
    run(input_values());
  }
  Tape tape;
  std::vector<Tensor> inputs = input_values();
  for (std::size_t i = 0; i < inputs_; ++i) {
    if (variables[i].varies) tape.watch(inputs[i]);
  }
  const Tensor output = run(inputs);
  if (!is_tracked(output)) return;
  const Gradients gradients = tape.backward(output, tensor(cotangent_));
  for (std::size_t i = 0; i < variables.size(); ++i) {
    Variable& variable = variables[i];
    if (i < inputs_ && variable.varies && gradients.contains(inputs[i])) variable.gradient = gradients[inputs[i]];
    if (gradients.by_parameter().contains(variable.identity))
      variable.gradient = gradients.by_parameter().at(variable.identity);
  }
}

}  // namespace pairgrad::detail
