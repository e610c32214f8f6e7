#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "../base/identity.hpp"
#include "../base/shape.hpp"

namespace pairgrad {

/// Random numbers (xoshiro256**) with distributions of its own, so that a seed means the same with any standard
/// library. Drawing inside `recompute` or an operation of your own from one that was made outside throws.
class Rng {
 public:
  using State = std::array<std::uint64_t, 4>;

  explicit Rng(std::uint64_t seed);
  /// A copy gives the same numbers as the original, and belongs to the scope that made it.
  Rng(const Rng& other) : state_(other.state_) {}
  Rng& operator=(const Rng& other) {
    set_state(other.state_);
    return *this;
  }

  /// 64 random bits.
  std::uint64_t bits();
  /// The same as so many calls of that, but faster.
  void fill(std::span<std::uint64_t> words);
  /// Uniform in [0, 1).
  double uniform();
  /// Standard normal.
  double normal();
  /// Uniform among 0, 1, ... count - 1.
  Index below(Index count);

  /// Everything that decides the numbers to come.
  const State& state() const { return state_; }
  void set_state(const State& state);

 private:
  void before_change();

  State state_{};
  Moment created_ = now();
};

}  // namespace pairgrad
