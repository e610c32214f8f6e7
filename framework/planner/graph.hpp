#pragma once

#include <map>

#include "region.hpp"

// The planner's view of the deferred operations. It walks them from the last to the first, and grows a region
// backwards from each result that has to be stored.
namespace pairgrad::planner {

/// One deferred operation.
struct Vertex {
  Tensor tensor;
  std::vector<int> inputs{};     ///< Earlier vertices, or `absent` for a tensor that is ready or omitted
  std::vector<int> consumers{};  ///< Once for each use
  bool stored = false;           ///< Its result will be held whole.
  int repeats = 0;               ///< How many of the later regions compute it for themselves
  bool settled = false;          ///< No region that is yet to be planned will compute it.

  const Deferred& deferred() const { return deferred_of(tensor); }
  const Step& step() const { return *deferred().step; }
  const Operation& operation() const { return step().operation; }
  double bytes() const { return static_cast<double>(bytes_of(tensor.shape(), tensor.dtype())); }
};

/// In the order of the calls, so an input comes before its consumers.
using Graph = std::vector<Vertex>;

/// A region that could be grown from a root, which is the last of its operations.
struct Candidate {
  struct Member {
    Placement placement;
    std::vector<Placement> inputs;
    bool repeated;  ///< An earlier region computes it too.
  };

  std::map<int, Member> members;
  std::map<int, std::string_view> left_out;  ///< The vertices that it reads, and why they did not join
  Tiles tiles;
};

/// Of all ways to cut the root's axes, the one that keeps the most bytes out of memory; or the root alone, uncut.
Candidate best_candidate(const Graph& graph, int root, const Tiling& tiling);

}  // namespace pairgrad::planner
