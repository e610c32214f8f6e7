#pragma once

#include <deque>
#include <mutex>

#include "pairgrad/framework/debug/gradcheck.hpp"
#include "pairgrad/framework/rng.hpp"
#include "pairgrad/framework/tape.hpp"

namespace pairgrad::detail {

/// A function under gradcheck, as a repeatable float64 function of its inputs and of every parameter that it reads.
/// The real parameters are never touched: while this lives, their values are substituted on use.
class Experiment final : Observer {
 public:
  struct Variable {
    Tensor value;
    Index identity = 0;  ///< A parameter's, or 0 for an input
    bool varies = true;
    Tensor gradient{};  ///< Undefined if the backward pass gave none
  };

  Experiment(ListFunction function, const std::vector<Tensor>& inputs, const GradcheckOptions& options);

  /// The inputs, then the parameters.
  std::deque<Variable> variables;
  std::vector<std::string> faults;

  /// The first run, which finds the parameters and any `faults`, and draws the cotangent.
  void start();
  /// All outputs, one after another.
  std::vector<double> outputs();
  /// Sets each variable's gradient of sum(outputs * cotangent).
  void differentiate();

  const std::vector<double>& cotangent() const { return cotangent_; }
  /// A random number of either sign that is never near zero, so that no element goes unweighed.
  double random_weight();

 private:
  void reading(const Parameter& parameter, Tensor& value) override;
  void drawing(Rng& rng, Moment created) override;
  std::vector<Tensor> input_values() const;
  Tensor run(const std::vector<Tensor>& inputs);

  ListFunction function_;
  std::size_t inputs_;
  bool random_parameters_;
  std::vector<double> cotangent_;
  std::mutex mutex_;
  Moment began_ = now();
  Rng rng_;
  std::uint64_t parameter_seed_;
  std::map<Rng*, Rng::State> borrowed_rngs_;
  NoGrad outer_tape_paused_;
  Override<DType> widened_{context().least_float, DType::float64};
};

}  // namespace pairgrad::detail
