#pragma once

#include "array.hpp"

namespace pairgrad::kernels {

/// The `position`-th number of SplitMix64.
constexpr std::uint64_t random_bits(std::uint64_t seed, std::uint64_t position) {
  std::uint64_t word = seed + position * 0x9e3779b97f4a7c15;
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
  word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
  return word ^ (word >> 31);
}

/// Dropout's factors at the positions rows [..., 1] + columns [n]. Each depends on the seed and its position alone.
Array dropout_factors(const Array& rows, const Array& columns, std::uint64_t seed, double rate, DType dtype);

}  // namespace pairgrad::kernels
