#pragma once

#include <deque>
#include <mutex>

#include "../autodiff/tape.hpp"
#include "../nn/model_observer.hpp"
#include "../nn/rng.hpp"
#include "gradcheck.hpp"

namespace pairgrad::detail {

/// Whether gradcheck varies an input: it is a float tensor, and not a mask of zeros and ones.
bool is_variable(const Tensor& x);

/// A function under gradcheck, as a repeatable float64 function of its inputs and of every parameter that it reads.
/// The real parameters are never touched: while this lives, their values are substituted on use.
/// With `holds_stopped`, what the function makes a constant keeps its value while the variables move.
class Experiment final : ModelObserver {
 public:
  struct Variable {
    Tensor value;
    Index identity = 0;  ///< A parameter's, or 0 for an input
    bool varies = true;
    Tensor gradient{};  ///< Undefined if the backward pass gave none
  };

  Experiment(ListFunction function, const std::vector<Tensor>& inputs, const GradcheckOptions& options,
             bool holds_stopped);

  /// The inputs, then the parameters.
  std::deque<Variable> variables;
  std::vector<std::string> faults;
  bool stops_gradients = false;

  /// Calls the function as the program would, in its own types, to throw what it would throw.
  void try_unchanged(std::vector<Tensor> inputs);
  /// The first run, which finds the parameters and any `faults`, and draws the cotangent.
  void start();
  /// All outputs, one after another.
  std::vector<double> outputs();
  /// The largest finite magnitude that the function computes on its way.
  double largest_result();
  /// Sets each variable's gradient of sum(outputs * cotangent).
  void differentiate();

  const std::vector<double>& cotangent() const { return cotangent_; }
  /// A random number of either sign that is never near zero, so that no element goes unweighed.
  double random_weight();

 private:
  void reading(const Parameter& parameter, Tensor& value) override;
  void finished(std::string_view operation, bool backward, const Tensor& result) override;
  void stopping(Tensor& value) override;
  void called(const Operation& operation, std::span<const Tensor> inputs, const Tensor& result) override;
  void recorded(std::string_view name, std::span<const Tensor> inputs, std::span<const Tensor> given,
                std::span<const Tensor> outputs, const GradientRule& rule) override;
  void drawing(Rng& rng, Moment created) override;
  std::vector<Tensor> input_values() const;
  std::set<std::size_t> stops_behind(std::span<const Tensor> tensors);
  void restore_rngs();
  Tensor run(const std::vector<Tensor>& inputs);

  ListFunction function_;
  std::size_t inputs_;
  bool random_parameters_;
  bool holds_stopped_;
  enum class Phase { unchanged, noting_stopped, holding_stopped, other } phase_ = Phase::other;
  std::vector<Tensor> stopped_;  // In the order of a run; undefined for those that are not to be held
  std::map<std::weak_ptr<Value>, std::set<std::size_t>, std::owner_less<>> stops_behind_;
  std::size_t next_stopped_ = 0;
  std::vector<double> cotangent_;
  std::optional<double> largest_;
  std::mutex mutex_;
  Moment began_ = now();
  Identity newest_before_ = new_identity();  // A parameter with a larger one was made by the function.
  Rng rng_;
  std::uint64_t parameter_seed_;
  std::map<Rng*, Rng::State> borrowed_rngs_;
  Override<std::shared_ptr<Recording>> outer_tape_paused_{context().recording, nullptr};
  Override<bool> outer_no_grad_ended_{context().no_grad, false};
  Override<bool> in_one_order_{context().at_once, context().at_once || holds_stopped_};
  Override<DType> widened_{context().least_float, DType::float64};
};

/// Compares one variable's gradient with finite differences, and gives the row its verdict if they differ.
void compare_with_differences(Experiment& experiment, Experiment::Variable& variable, const GradcheckOptions& options,
                              GradcheckReport::Row& row);

}  // namespace pairgrad::detail
