#pragma once

#include <cmath>
#include <functional>
#include <numbers>

#include "../framework/base/shape.hpp"

namespace pairgrad {

/// The factor on the learning rate, given the number of steps already taken.
using Schedule = std::function<double(Index)>;

/// Rises in a line from 1 / steps to 1, and stays there.
inline Schedule warmup(Index steps) {
  require(steps > 0, "warmup: steps must be positive, but is {}", steps);
  return [steps](Index step) { return std::min(1.0, static_cast<double>(step + 1) / static_cast<double>(steps)); };
}

namespace detail {

/// A type of its own, so that an optimizer can tell when it has ended.
struct Cosine {
  Schedule rise;
  Index steps;
  double floor;

  double operator()(Index step) const {
    const double done = std::min(1.0, static_cast<double>(step) / static_cast<double>(steps));
    return std::min(rise(step), floor + (1 - floor) * (1 + std::cos(std::numbers::pi * done)) / 2);
  }
};

}  // namespace detail

/// The lower of a warm-up and a cosine.
inline Schedule warmup_cosine(Index warmup_steps, Index steps, double floor = 0) {
  require(steps > 0 && floor >= 0 && floor <= 1,
          "cosine: steps must be positive and floor in [0, 1], but they are {} and {}", steps, floor);
  return detail::Cosine{warmup(warmup_steps), steps, floor};
}

/// Falls along half a cosine from 1 to `floor`, and stays there. Stepping on at a floor of 0 throws.
inline Schedule cosine(Index steps, double floor = 0) { return warmup_cosine(1, steps, floor); }

}  // namespace pairgrad
