#pragma once

#include "optimizer.hpp"

namespace pairgrad {

/// One parameter's part in a step. A step changes every parameter or none, so all are prepared, which may fail but
/// changes nothing, before any is applied.
///
/// Preparing usually proves that the update will be finite and that nothing else holds the memory, and applying then
/// works in place. Otherwise preparing computes and checks new arrays, which takes about twice as long.
class Optimizer::Update {
 public:
  Update(const Optimizer& optimizer, Trained& trained, Tensor gradient)
      : optimizer_(optimizer), trained_(trained), gradient_(std::move(gradient)) {}

  /// Returns the sum of the gradient's squares.
  double measure();
  /// Says why that is not finite.
  [[noreturn]] void refuse_gradient(double loss) const;
  /// `scale` is for the gradient. Throws if the update is not finite.
  void prepare(double rate, double scale);
  void apply();

 private:
  bool fits_in_place() const;
  void descend(kernels::Array& value, std::vector<Tensor>& moments);
  [[noreturn]] void refuse_result() const;

  const Optimizer& optimizer_;
  Trained& trained_;
  Tensor gradient_;
  double norm_ = 0;  // The gradient's
  std::optional<kernels::Descent> descent_;
  std::optional<Slot> next_;                                  // Unless it works in place
  double largest_ = std::numeric_limits<double>::infinity();  // No magnitude in the new state is above this.
};

}  // namespace pairgrad
