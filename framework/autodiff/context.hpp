#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "tensor.hpp"

// What the open scopes tell the operations that run inside them.
namespace pairgrad {

class Observer;
struct Operation;
class Parameter;
class Recording;
struct Region;
class Rng;

/// How the planner cuts and keeps the work.
struct Tiling {
  Index rows = 0;  ///< Rows in a tile, which then apply to tensors of any size; 0 suits the tiles to the cache
  Index lean_above_bytes = Index{512} << 20;  ///< A tape keeps results that it could recompute only up to this total.
};

/// One per thread. The threads that help with a region get a copy.
struct Context {
  std::shared_ptr<Recording> recording;
  Moment isolated_at = 0;  ///< When the enclosing function that will be run again began
  Moment replay_of = 0;    ///< When the forward pass that is being recomputed ran
  Tiling tiling;
  bool no_grad = false;                ///< The program has said that, with no tape open, results are constants.
  bool at_once = false;                ///< Nothing is deferred.
  DType least_float = DType::float32;  ///< Casts and products give no narrower float type.
  Observer* observer = nullptr;
};

Context& context();

/// Gives a variable another value until the end of the scope.
template <class T>
class Override {
 public:
  Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

/// Changes how this thread's operations are planned while it lives: `TilingScope scope({.rows = 7})`.
class TilingScope {
 public:
  explicit TilingScope(Tiling tiling) : tiling_(context().tiling, tiling) {
    require(tiling.rows >= 0, "TilingScope: a tile cannot have {} rows", tiling.rows);
  }

 private:
  Override<Tiling> tiling_;
};

/// While it lives, each of this thread's operations runs whole, at its call.
class AtOnce {
  Override<bool> at_once_{context().at_once, true};
};

/// While it lives, is told what happens on its thread, and on those that help it, which may be several at a time.
class Observer {
 public:
  Observer() : outer_(std::exchange(context().observer, this)) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer();

  /// An operation was called, and may not have run.
  virtual void called(const Operation& /*operation*/, std::span<const Tensor> /*inputs*/, const Tensor& /*result*/) {}
  /// A region is about to run.
  virtual void planned(const Region& /*region*/) {}
  /// The calling thread starts on a piece of work.
  virtual void resumed() {}
  /// An operation has made `result`, or a tile of it, or, going backward, a gradient. `result` may be undefined.
  virtual void finished(std::string_view /*operation*/, bool /*backward*/, const Tensor& /*result*/) {}
  /// A parameter is being read. The observer may replace the value.
  virtual void reading(const Parameter& /*parameter*/, Tensor& /*value*/) {}
  /// A value is being made a constant, by stop_gradient or under NoGrad. The observer may replace it.
  virtual void stopping(Tensor& /*value*/) {}
  /// `record` is replacing the history of `output` with an operation on `inputs`.
  virtual void adopting(const Tensor& /*output*/, std::span<const Tensor> /*inputs*/) {}
  /// An Rng is about to change.
  virtual void drawing(Rng& /*rng*/, Moment /*created*/) {}

  /// Tells every observer, innermost first.
  template <class Event, class... Args>
  static void tell(Event event, Args&&... args) {
    for (Observer* observer = context().observer; observer; observer = observer->outer_) (observer->*event)(args...);
  }

 private:
  mutable Observer* outer_;  // Observers are often declared const.
};

}  // namespace pairgrad
