#pragma once

#include "context.hpp"
#include "operation.hpp"

namespace pairgrad {

/// While it lives, is told what happens on its thread, and on the threads that help it, which may be several at a time.
/// This is how tools such as gradcheck and the profiler look in, without the engine knowing them. A layer above the
/// engine adds events of its own by deriving from it.
class Observer {
 public:
  Observer() : outer_(std::exchange(context().observer, this)) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() {
    Observer** link = &context().observer;
    while (*link && *link != this) link = &(*link)->outer_;
    if (*link) *link = outer_;
  }

  /// An operation was called. It may not have run, so `result` must not be read.
  virtual void called(const Operation& /*operation*/, std::span<const Tensor> /*inputs*/, const Tensor& /*result*/) {}
  /// `record_many` was called with the tensors `given`, and is replacing them with `outputs`.
  virtual void recorded(std::string_view /*name*/, std::span<const Tensor> /*inputs*/,
                        std::span<const Tensor> /*given*/, std::span<const Tensor> /*outputs*/,
                        const GradientRule& /*rule*/) {}
  /// The calling thread starts on a piece of work.
  virtual void resumed() {}
  /// An operation has made `result`, or a tile of it, or, going backward, a gradient. `result` may be undefined.
  virtual void finished(std::string_view /*operation*/, bool /*backward*/, const Tensor& /*result*/) {}
  /// The program takes numbers out of `x`.
  virtual void taking_numbers(const Tensor& /*x*/) {}
  /// A value is being made a constant, by stop_gradient or under NoGrad. The observer may replace it.
  virtual void stopping(Tensor& /*value*/) {}

  /// Calls the method `event` of every observer that has it, innermost first.
  template <class Kind, class... Parameters, class... Args>
  static void tell(void (Kind::*event)(Parameters...), Args&&... args) {
    for (Observer* observer = context().observer; observer; observer = observer->outer_) {
      if (Kind* listener = dynamic_cast<Kind*>(observer)) (listener->*event)(args...);
    }
  }

 private:
  mutable Observer* outer_;  // Observers are often declared const.
};

}  // namespace pairgrad
