#pragma once

#include <map>
#include <memory>
#include <set>

#include "../nn/parameter.hpp"
#include "context.hpp"

namespace pairgrad {

/// What `Tape::backward` returns.
class Gradients {
 public:
  /// The gradient of a parameter or a watched tensor, in its shape. It is zero if the loss does not depend on it.
  Tensor operator[](const Parameter& parameter) const;
  Tensor operator[](const Tensor& watched) const;
  /// Whether the loss depends on it.
  bool contains(const Parameter& parameter) const { return by_parameter_.contains(parameter.identity()); }
  bool contains(const Tensor& watched) const;
  /// Whether the loss also depends on it by a way that the tape did not see. Reading its gradient then throws.
  bool missed(const Parameter& parameter) const { return missed_.contains(parameter.identity()); }
  /// Sets a parameter's gradient by hand.
  void set(const Parameter& parameter, const Tensor& gradient);
  /// Adds `weight` times the loss and the parameters' gradients of another pass.
  void add(const Gradients& other, double weight = 1);

  /// The value of the loss, or 0 if `backward` started from a tensor of several elements.
  double loss() const { return loss_; }
  /// Every parameter's gradient, by the parameter's identity.
  const std::map<Index, Tensor>& by_parameter() const { return by_parameter_; }

 private:
  friend class Tape;
  double loss_ = 0;
  std::map<Index, Tensor> by_parameter_;
  std::map<Trace, Tensor> by_input_;
  std::set<Index> missed_;
};

/// What to do about a missed gradient.
constexpr std::string_view missed_gradient_advice =
    "went into the loss through a tensor that was computed before the Tape opened, or on another thread, so its "
    "gradient is lost; compute that tensor under the Tape, or, for a constant, use NoGrad or stop_gradient";

/// Records the operations of this thread, from its construction until `backward` or the end of its scope.
class Tape {
 public:
  Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  /// Tracks an input from here on, so that `backward` gives its gradient. Parameters are tracked without asking.
  Tensor watch(Tensor& x) { return x = watch(std::as_const(x)); }
  [[nodiscard]] Tensor watch(const Tensor& x);

  /// Ends the recording and returns the gradients of a scalar `loss`, or of `sum(loss * cotangent)`.
  Gradients backward(Tensor loss, const Tensor& cotangent = {});

  /// What has been recorded so far.
  const Recording& recording() const { return *recording_; }

 private:
  std::shared_ptr<Recording> recording_;
  std::map<Trace, Index> watched_;  // The slot in which each one's gradient ends up
};

/// Nothing is recorded while one of these lives, and the results are constants.
class NoGrad {
  Override<std::shared_ptr<Recording>> paused_{context().recording, nullptr};
  Override<bool> meant_{context().no_grad, true};
};

}  // namespace pairgrad
