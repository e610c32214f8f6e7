#include "rng.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "../kernels/noise.hpp"
#include "model_observer.hpp"

namespace pairgrad {

// The state is filled by SplitMix64, as the generator's authors, Blackman and Vigna, advise.
Rng::Rng(std::uint64_t seed) {
  for (std::size_t i = 0; i < state_.size(); ++i) state_[i] = kernels::random_bits(seed, i + 1);
}

void Rng::before_change() {
  require(created_ > context().repeatable_since,
          "Rng: drawing from a shared Rng inside recompute or an operation of your own would not repeat; draw outside "
          "and pass the "
          "result in, or give recompute &rng as an argument");
  Observer::tell(&ModelObserver::drawing, *this, created_);
}

void Rng::set_state(const State& state) {
  before_change();
  state_ = state;
}

void Rng::fill(std::span<std::uint64_t> words) {
  if (!words.empty()) before_change();
  State state = state_;
  for (std::uint64_t& word : words) {
    const auto [a, b, c, d] = state;
    state = {a ^ b ^ d, a ^ b ^ c, a ^ c ^ (b << 17), std::rotl(b ^ d, 45)};
    word = std::rotl(b * 5, 7) * 9;
  }
  state_ = state;
}

std::uint64_t Rng::bits() {
  std::uint64_t word = 0;
  fill({&word, 1});
  return word;
}

double Rng::uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

double Rng::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

Index Rng::below(Index count) {
  require(count > 0, "Rng::below: the count must be positive, but is {}", count);
  const auto range = static_cast<std::uint64_t>(count);
  std::uint64_t value = bits();
  while (value < -range % range) value = bits();  // These would make the small results likelier.
  return static_cast<Index>(value % range);
}

}  // namespace pairgrad
