#pragma once

#include "reductions.hpp"

// The spread of values, and values rescaled by it.
namespace pairgrad {

/// Given by name: `var(x, -1, {.correction = 0, .keep_axes = true})`.
struct VarianceOptions {
  double correction = 1;  ///< The squares are divided by their count less this.
  bool keep_axes = false;
};

/// The variance, and its root, the standard deviation, whose gradient at 0 is 0.
Tensor var(const Tensor& x, const Over& over = {}, const VarianceOptions& options = {});
Tensor stddev(const Tensor& x, const Over& over = {}, const VarianceOptions& options = {});

/// x / max(norm, epsilon). As in PyTorch the axis is 1 unless given: the unit vectors of x [..., 3] are
/// `normalize(x, 2, -1)`.
Tensor normalize(const Tensor& x, double p = 2, const Over& over = 1, double epsilon = 1e-12);

/// input [..., c] / sqrt(mean(input²) + epsilon) along the last axis, times the optional scale [c]. `epsilon` defaults
/// to the precision of the type.
Tensor rms_norm(const Input& input, Tensor scale = {}, std::optional<double> epsilon = std::nullopt);

}  // namespace pairgrad
