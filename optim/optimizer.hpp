#pragma once

#include "../framework/autodiff/tape.hpp"
#include "../framework/io/arrays.hpp"
#include "../framework/kernels/updates.hpp"
#include "parameters.hpp"
#include "schedules.hpp"

namespace pairgrad {

/// What all optimizers share: checking and clipping the gradients, the schedule, and the state to save.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Updates each parameter that has a gradient, and returns the gradients' global norm before clipping.
  /// Throws, changing nothing, if a value is not finite or a gradient belongs to a parameter that it was not given
  /// or was `missed`.
  double step(const Gradients& gradients);

  /// How many steps it has taken, and the rate of the next.
  Index steps() const { return steps_; }
  double learning_rate() const { return learning_rate_after(steps_); }
  double learning_rate_after(Index steps) const;

  /// Those that it trains, by path.
  std::map<std::string, Parameter> parameters() const;
  /// "steps", and for each parameter "<path>/updates" and "<path>/<moment>".
  NamedTensors state() const;
  void set_state(const NamedTensors& state);
  /// Its name and options as text.
  const Metadata& settings() const { return settings_; }

 protected:
  struct Recipe {
    std::string name;
    std::vector<std::string> moments;  ///< The tensors that it keeps beside each parameter, which start at zero
    Schedule schedule;
    std::map<std::string, double> options;  ///< With learning_rate and max_gradient_norm; none may be negative
  };

  /// One parameter and its share of the state.
  struct Slot {
    Tensor value;
    std::vector<Tensor> moments;
    Index updates = 0;  ///< Counting the one under way
  };

  Optimizer(const Parameters& parameters, Recipe recipe);
  /// An optimizer of your own overrides this. It is called for several parameters at once, on different threads.
  virtual void update(Slot& slot, const Tensor& gradient, double rate) const;
  /// Adam and SGD give the terms of their kernel instead, which takes one pass over the memory.
  virtual std::optional<kernels::Descent> descent(Index /*updates*/, double /*rate*/) const { return {}; }

 private:
  struct Trained {
    std::string path;
    Parameter parameter;
    Slot slot;               // Its value is the parameter's, so it is not kept here.
    double largest = 0;      // The largest magnitude in the value and the moments, as the last update left them
    Moment updated_at = -1;  // If the parameter has changed since, `largest` no longer holds.
  };
  class Update;

  void check_coverage(const Gradients& gradients) const;
  [[noreturn]] void refuse(std::string_view fault, std::string_view advice = "FiniteCheck finds the cause") const;

  Recipe recipe_;
  Metadata settings_;
  std::vector<Trained> trained_;
  std::set<Index> known_;
  Index steps_ = 0;
};

}  // namespace pairgrad
