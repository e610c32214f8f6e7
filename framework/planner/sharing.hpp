#pragma once

#include <functional>
#include <map>

#include "../autodiff/tensor.hpp"
#include "../kernels/routines.hpp"

// Shares the tiles of a region among the threads.
namespace pairgrad::planner {

/// What several tiles add up, by the number of a region's item and of the first tile that shares that part of it.
using PartialSums = std::map<std::pair<Index, Index>, Tensor>;

/// total = combination(total, term), where an undefined tensor counts for nothing.
void combine_onto(Tensor& total, Tensor term, kernels::Formula combination);

/// Calls `work` for each tile, across the threads, with the caller's scopes in force and nothing deferred or recorded.
/// The sums are combined, by `add` or `maximum`, in an order that depends on the numbers of tiles and threads alone.
PartialSums for_each_tile(Index tiles, kernels::Formula combination,
                          const std::function<void(Index tile, bool next_follows, PartialSums& sums)>& work);

}  // namespace pairgrad::planner
