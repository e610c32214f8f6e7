#pragma once

#include "../autodiff/observer.hpp"

namespace pairgrad {

class Parameter;
class Rng;

/// An Observer that is also told when a model reaches for its state: its parameters and its random numbers.
class ModelObserver : public Observer {
 public:
  /// A parameter is being read. The observer may replace the value.
  virtual void reading(const Parameter& /*parameter*/, Tensor& /*value*/) {}
  /// An Rng is about to change.
  virtual void drawing(Rng& /*rng*/, Moment /*created*/) {}
};

}  // namespace pairgrad
