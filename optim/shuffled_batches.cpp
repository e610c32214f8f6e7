#include "shuffled_batches.hpp"

#include <algorithm>

#include "../framework/kernels/noise.hpp"

namespace pairgrad {
namespace {

using kernels::random_bits;

// Where a shuffle of `count` things takes one of them, found without shuffling the rest. This is "swap-or-not": each
// round pairs all positions by a reflection about a random point, and tosses a coin for whether each pair swaps.
Index shuffled(std::uint64_t position, std::uint64_t count, std::uint64_t key) {
  for (std::uint64_t round = 1; round <= 96; ++round) {
    const std::uint64_t bits = random_bits(key, round);
    const std::uint64_t partner = (bits % count + count - position) % count;
    if (random_bits(bits, std::max(position, partner)) % 2 == 1) position = partner;
  }
  return static_cast<Index>(position);
}

}  // namespace

ShuffledBatches::ShuffledBatches(Index examples, const ShuffleOptions& options)
    : examples_(examples), options_(options) {
  require(examples > 0 && options.batch_size > 0,
          "ShuffledBatches: the number of examples and batch_size must be positive, but are {} and {}", examples,
          options.batch_size);
  require(per_epoch() > 0, "ShuffledBatches: drop_last leaves no batch of {} from {} examples", options.batch_size,
          examples);
}

Index ShuffledBatches::per_epoch() const {
  return examples_ / options_.batch_size + (!options_.drop_last && examples_ % options_.batch_size != 0 ? 1 : 0);
}

std::vector<Index> ShuffledBatches::operator[](Index batch) const {
  require(batch >= 0, "ShuffledBatches: batches count from 0, but {} was asked for", batch);
  const std::uint64_t key = random_bits(random_bits(options_.seed, 1), batch / per_epoch());
  Index position = batch % per_epoch() * options_.batch_size;
  std::vector<Index> chosen(std::min(options_.batch_size, examples_ - position));
  for (Index& example : chosen) example = shuffled(position++, examples_, key);
  return chosen;
}

}  // namespace pairgrad
