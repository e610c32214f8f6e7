#pragma once

#include <pairgrad/pairgrad.hpp>

#include "structure.hpp"

// The task: from which residues are in contact, and their offsets in the sequence, predict every distance.
namespace pg = pairgrad;

constexpr double contact_distance = 8;
constexpr pg::Index most_offset = 32;
constexpr pg::Index offset_classes = 2 * most_offset + 1;

/// Distances fall into bins 1 Å wide, the first and the last of which are open.
constexpr pg::Index bins = 32;
constexpr double first_bin_centre = 2.5;
constexpr double last_bin_centre = first_bin_centre + bins - 1;

/// All [N, N].
struct Example {
  pg::Tensor contacts;   ///< bool
  pg::Tensor offsets;    ///< int64 in [0, offset_classes)
  pg::Tensor distances;  ///< In Å; undefined if only the contacts are known
};

/// Up to `count` residues of a chain, from `first` on.
Example example_of(const Chain& chain, std::size_t first = 0, std::size_t count = most_residues);
/// A contact map of zeros and ones, for a chain without gaps.
Example example_of(const pg::Tensor& contact_map);

/// The bin of each distance.
pg::Tensor bins_of(const pg::Tensor& distances);

/// The mean absolute error over the pairs that are not in contact, with true distances clipped to the last bin's
/// centre.
double error_of(const pg::Tensor& predicted, const Example& example);

/// Two predictions that learn nothing: the training set's mean distance at the same sequence offset, and at the same
/// number of steps through the graph of contacts. They are constants, so they are saved with the weights.
struct Baselines {
  static constexpr pg::Index most_hops = 12;
  pg::Tensor by_offset = pg::zeros({offset_classes});
  pg::Tensor by_hops = pg::zeros({most_hops + 1});

  void fit(const std::vector<Chain>& chains);
  void visit(pg::Visitor& v) {
    v("by_offset", by_offset);
    v("by_hops", by_hops);
  }
};

/// The fewest contacts that lead from each residue to each other, up to Baselines::most_hops: int64 [N, N].
pg::Tensor hops_of(const pg::Tensor& contacts);
