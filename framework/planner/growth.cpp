// Which operations join a region, and along which axes it is cut.
//
// A cut is a set of the root's axes, such as the rows and columns of a pair. The operation before it can join if it can
// compute just the part of its result that a tile needs, from parts of its own inputs; and so on backwards. Every cut
// is tried, and the one that keeps the most bytes out of memory wins.
#include <optional>
#include <set>

#include "../runtime/threads.hpp"
#include "graph.hpp"

namespace pairgrad::planner {
namespace {

// Small enough for a few results to share a second-level cache, and large enough to hide the cost of a call.
constexpr Index elements_per_tile = 32768;
// A tile packs each factor of a product, which pays only if it uses each element so often: at least, and by choice.
constexpr double fewest_uses = 32;
constexpr double ample_uses = 192;
// Beyond these, a tile's results would crowd the cache, and the region's inputs the memory.
constexpr std::size_t most_members = 96;
constexpr std::size_t most_waiting_inputs = 8;
// With this, a forward pass does at most four times the work that was asked for.
constexpr int most_repeats = 3;

// The reasons to leave a vertex out that no other cut would remove.
constexpr std::string_view full = "the region is full";
constexpr std::string_view shared = "an earlier region needs it too";

constexpr Placement nowhere{absent, absent, absent, absent, absent, absent};

int position_of(char label, const std::string& labels) {
  const std::size_t position = labels.find(label);
  return position == std::string::npos ? absent : static_cast<int>(position);
}

bool has(const Placement& placement, Index axis) {
  return std::find(placement.begin(), placement.end(), axis) != placement.end();
}

// Cutting the densest axis but not the next would leave a tile scattered in short runs.
bool scatters(const Shape& shape, const Axes& order, const Placement& placement) {
  Axes densest;
  for (int i = shape.rank() - 1; i >= 0 && densest.rank() < 2; --i) {
    const int axis = order.rank() > 0 ? static_cast<int>(order[i]) : i;
    if (shape[axis] > 1) densest.push_back(axis);
  }
  return densest.rank() == 2 && has(placement, densest[0]) && !has(placement, densest[1]);
}

// Among the operation's result and inputs.
Index largest_size(const Vertex& vertex) {
  Index size = vertex.tensor.size();
  for (const Tensor& x : vertex.deferred().inputs) size = std::max(size, x.defined() ? x.size() : 0);
  return size;
}

double work_of(const Vertex& vertex) {
  return static_cast<double>(vertex.tensor.size()) * work_per_element(vertex.operation());
}

// How often a product uses each element of a factor.
double uses_of(const Vertex& vertex, std::size_t factor) {
  return static_cast<double>(vertex.tensor.size() * vertex.operation().tiling.summed_length) /
         static_cast<double>(vertex.deferred().inputs[factor].size());
}

// How many separate matrix products each cell of a product would hold.
Index uncut_batch(const Vertex& vertex, const std::string& cut) {
  const Labels& labels = vertex.step().labels;
  Index count = 1;
  for (int axis = 0; axis < vertex.tensor.rank(); ++axis) {
    const auto is_in = [label = labels.result[axis]](const std::string& term) {
      return label != Labels::whole && position_of(label, term) != absent;
    };
    if (is_in(labels.inputs[0]) && is_in(labels.inputs[1]) && !is_in(cut)) count *= vertex.tensor.shape()[axis];
  }
  return count;
}

// Grows one candidate, for one cut.
class Growth {
 public:
  Growth(const Graph& graph, int root, const Shape& cells) : graph_(graph), root_(root), cells_(cells) {}

  // Nothing if the root itself cannot be cut along these labels. Vertices are considered from the latest, so that all
  // of a vertex's consumers are decided before it is. If one turns out to be better barred, the growth starts again.
  std::optional<Candidate> grow(const std::string& cut) {
    for (std::size_t barred = barred_.size();; barred = barred_.size()) {
      candidate_ = {};
      most_size_ = std::numeric_limits<double>::infinity();
      if (!join(root_, cut, false, root_).empty()) return std::nullopt;
      while (!requests_.empty()) {
        const auto request = requests_.extract(std::prev(requests_.end()));
        if (const std::string_view reason = consider(request.key(), request.mapped()); !reason.empty()) {
          candidate_.left_out[request.key()] = reason;
        }
      }
      if (barred_.size() == barred) return std::move(candidate_);
    }
  }

 private:
  // The members want this part of a vertex's result.
  struct Request {
    Placement placement;
    int reader;              // The nearest member after it that is not inflated
    bool conflicts = false;  // Two members want different parts.
  };

  // Each returns why the vertex cannot join, or nothing if it has.
  std::string_view consider(int number, const Request& request) {
    const Vertex& vertex = graph_[number];
    const bool inflated = vertex.step().inflated;
    const bool is_view = vertex.step().is_view();
    if (barred_.contains(number)) return "it reads a large product that needs other axes cut";
    if (!inflated && (candidate_.members.size() >= most_members || candidate_.left_out.size() >= most_waiting_inputs)) {
      return full;
    }
    // If an earlier region needs it too, joining would mean computing it twice.
    const bool repeated =
        (is_view && vertex.stored) || std::any_of(vertex.consumers.begin(), vertex.consumers.end(), [&](int i) {
          const auto member = candidate_.members.find(i);
          return !graph_[i].settled && (member == candidate_.members.end() || member->second.repeated);
        });
    const bool too_large_to_store = vertex.step().repeatable && vertex.repeats < most_repeats && !vertex.stored &&
                                    vertex.bytes() > 2 * graph_[request.reader].bytes();
    if (repeated && !is_view && !too_large_to_store) return shared;

    std::string cut;
    for (int axis = 0; axis < cells_.rank(); ++axis) {
      const int own = request.placement[axis];
      cut += own == absent ? Labels::whole : vertex.step().labels.result[own];
    }
    const std::string_view reason =
        request.conflicts ? "it is read along different axes"
        : std::count(request.placement.begin(), request.placement.begin() + cells_.rank(), absent) > 0
            ? "it lacks an axis that is cut"
            : join(number, cut, repeated, inflated ? request.reader : number);
    // The reader then starts a region of its own, which may take in what this one could not.
    if (!reason.empty() && too_large_to_store && !is_view && request.reader != root_) barred_.insert(request.reader);
    return reason;
  }

  std::string_view join(int number, const std::string& cut, bool repeated, int reader) {
    const Vertex& vertex = graph_[number];
    const Operation& operation = vertex.operation();
    const Labels& labels = vertex.step().labels;
    const auto placed = [&](const std::string& term) {
      Placement placement = nowhere;
      for (int axis = 0; axis < cells_.rank(); ++axis) placement[axis] = position_of(cut[axis], term);
      return placement;
    };
    const auto carries_all = [&](const Placement& placement) {
      return std::count(placement.begin(), placement.begin() + cells_.rank(), absent) == 0;
    };
    if (position_of(Labels::whole, cut) != absent) return "it needs the whole of an axis that is cut";
    Candidate::Member member{placed(labels.result), {}, repeated};
    const Index largest = largest_size(vertex);
    if (!carries_all(member.placement) && 2 * vertex.tensor.size() > largest) return "its tiles would overlap";
    if (!vertex.step().is_view() && scatters(operation.shape, operation.tiling.order, member.placement)) {
      return "its tiles would be scattered in memory";
    }
    if (!vertex.step().is_view() && !vertex.step().inflated && !fits(vertex.tensor.size()))
      return "its tiles would be too large";

    for (std::size_t i = 0; i < vertex.inputs.size(); ++i) {
      const Tensor& x = vertex.deferred().inputs[i];
      const Placement& placement = member.inputs.emplace_back(placed(labels.inputs[i]));
      for (int axis = 0; axis < cells_.rank(); ++axis) {
        if (placement[axis] != absent && x.shape()[placement[axis]] % cells_[axis] != 0) {
          return "it merges an axis that is cut with another";
        }
      }
      if (vertex.step().is_product() && i < 2 && !carries_all(placement) && 2 * x.size() > largest) {
        return "each tile would read most of a large factor";
      }
      if (vertex.step().is_product() && i < 2 && !carries_all(placement) && uncut_batch(vertex, cut) > 16) {
        return "it is better cut along its batch";
      }
    }
    // A factor that all tiles share limits how many tiles are worth having, and so how large the members may be.
    for (std::size_t i = 0; i < 2 && vertex.step().is_product(); ++i) {
      if (carries_all(member.inputs[i])) continue;
      double most_tiles = uses_of(vertex, i) / fewest_uses;
      for (int axis = 0; axis < cells_.rank(); ++axis) {
        if (member.inputs[i][axis] != absent) most_tiles *= static_cast<double>(cells_[axis]);
      }
      most_size_ =
          std::min(most_size_, std::max(4.0 * static_cast<double>(largest), 8 * elements_per_tile * most_tiles));
    }
    for (std::size_t i = 0; i < vertex.inputs.size(); ++i) {
      if (vertex.inputs[i] == absent) continue;
      Request& request = requests_.try_emplace(vertex.inputs[i], Request{member.inputs[i], reader}).first->second;
      request.conflicts = request.conflicts || request.placement != member.inputs[i];
    }
    candidate_.members.emplace(number, std::move(member));
    return {};
  }

  // A cell may outgrow the cache if it is one of very many, as a row of a pair is and a sample of a batch is not.
  bool fits(Index size) const {
    const Index cells = cells_.elements();
    return static_cast<double>(size) <= most_size_ &&
           size / cells <= (cells < 16 ? elements_per_tile / 2 : std::max(2 * elements_per_tile, 1024 * cells));
  }

  const Graph& graph_;
  int root_;
  Shape cells_;
  Candidate candidate_;
  double most_size_ = 0;  // A small product forces few tiles, which would be too large for much larger results.
  std::map<int, Request> requests_;
  std::set<int> barred_;
};

// Two for each thread, so that one that is held up can be helped.
Index fewest_tiles() { return threads() == 1 ? 1 : 2 * threads(); }

// Sizes the tiles for the cache, then widens them until each product uses its shared factor often enough.
Tiles tiles_for(const Graph& graph, const Candidate& candidate, const Shape& cells, const Tiling& tiling) {
  Tiles tiles{cells, {}};
  while (tiles.extent.rank() < cells.rank()) tiles.extent.push_back(1);
  if (tiling.rows > 0) {
    tiles.widen(static_cast<double>(tiling.rows), nowhere);
    return tiles;
  }
  Index largest = cells.elements();
  double all_work = 0;
  int results = 0;
  for (const auto& [number, member] : candidate.members) {
    const Vertex& vertex = graph[number];
    if (vertex.step().is_view()) continue;
    largest = std::max(largest, vertex.tensor.size());
    all_work += work_of(vertex);
    ++results;
    for (std::size_t i = 0; i < member.inputs.size(); ++i) {
      if (tiles.divide(member.inputs[i])) largest = std::max(largest, vertex.deferred().inputs[i].size());
    }
  }
  // A short region has the room for larger tiles, and too little work to hide the cost of many.
  const Index most = results <= 3 ? 2 * elements_per_tile : elements_per_tile;
  const Index wanted = std::clamp<Index>(largest / fewest_tiles(), elements_per_tile / 4, most);
  tiles.widen(static_cast<double>(wanted * cells.elements()) / static_cast<double>(largest), nowhere);

  for (const auto& [number, member] : candidate.members) {
    const Vertex& vertex = graph[number];
    for (std::size_t i = 0; i < 2 && vertex.step().is_product(); ++i) {
      double uses = uses_of(vertex, i);
      for (int axis = 0; axis < cells.rank(); ++axis) {
        if (member.inputs[i][axis] == absent) uses *= static_cast<double>(tiles.extent[axis]) / cells[axis];
      }
      const double room =
          static_cast<double>(std::min(8 * elements_per_tile, largest / fewest_tiles()) * cells.elements()) /
          static_cast<double>(largest * tiles.extent.elements());
      // A product that is a small part of the work is not worth pushing the rest out of the cache.
      const double ample = ample_uses * std::min(1.0, 10 * work_of(vertex) / all_work);
      tiles.widen(std::max(fewest_uses / uses, std::min(ample / uses, room)), member.inputs[i]);
    }
  }
  tiles.even_out(threads());
  return tiles;
}

// The bytes that are never held whole, less a charge for the inputs that must be stored for it, or whose gradients
// several tiles must add up. Nothing for a cut that loses, or for a lone operation, whose own kernel is faster than
// tiles of it.
std::optional<double> gain_of(const Graph& graph, const Candidate& candidate, int root) {
  const double in_tiles = std::min(0.99, threads() / static_cast<double>(candidate.tiles.count()));
  double gain = 0;
  bool lone = true;
  for (const auto& [number, member] : candidate.members) {
    const Vertex& vertex = graph[number];
    if (number != root && !vertex.step().is_view()) {
      gain += vertex.bytes() * (1 - in_tiles);
      lone = false;
    }
    for (std::size_t i = 0; i < member.inputs.size(); ++i) {
      const Tensor& x = vertex.deferred().inputs[i];
      if (x.defined() && !candidate.tiles.divide(member.inputs[i])) {
        gain -= std::min(vertex.bytes() / 2, 2 * static_cast<double>(bytes_of(x.shape(), x.dtype())));
      }
    }
  }
  // Where the root is cut along what it sums, each tile adds a whole partial result, in float64. Beyond the cache, that
  // must not move more bytes than the region spares.
  if (const Placement& placement = candidate.members.at(root).placement; !candidate.tiles.divide(placement)) {
    double part = static_cast<double>(graph[root].tensor.size());
    for (int axis = 0; axis < candidate.tiles.cells.rank(); ++axis) {
      if (placement[axis] != absent) part /= static_cast<double>(candidate.tiles.along(axis));
    }
    const double moved = sizeof(double) * part * static_cast<double>(candidate.tiles.count());
    if (part > 2 * elements_per_tile && moved > gain) return std::nullopt;
  }
  for (const auto& [number, reason] : candidate.left_out) gain -= graph[number].stored ? 0 : graph[number].bytes() / 2;
  return lone ? std::nullopt : std::optional(gain);
}

// The labels that could be cut, with their sizes, in the order in which they lie in the operation's largest tensor.
std::vector<std::pair<char, Index>> choices_of(const Vertex& root) {
  std::multimap<Index, std::pair<const std::string*, Shape>> by_size;
  for (std::size_t i = 0; i < root.inputs.size(); ++i) {
    const Tensor& x = root.deferred().inputs[i];
    if (x.defined()) by_size.emplace(x.size(), std::pair{&root.step().labels.inputs[i], x.shape()});
  }
  by_size.emplace(root.tensor.size(), std::pair{&root.step().labels.result, root.tensor.shape()});
  std::vector<std::pair<char, Index>> choices;
  for (const auto& [size, tensor] : by_size) {
    const auto& [labels, shape] = tensor;
    for (int i = 0; i < shape.rank(); ++i) {
      const Axes& order = root.operation().tiling.order;
      const int axis = order.rank() == shape.rank() ? static_cast<int>(order[i]) : i;
      const std::pair choice{(*labels)[axis], shape[axis]};
      std::erase(choices, choice);
      if (choice.first != Labels::whole) choices.push_back(choice);
    }
  }
  choices.resize(std::min(choices.size(), nowhere.size()));
  return choices;
}

}  // namespace

Candidate best_candidate(const Graph& graph, int root, const Tiling& tiling) {
  const Vertex& vertex = graph[root];
  Candidate best{{{root, {nowhere, std::vector(vertex.inputs.size(), nowhere), false}}}, {}, {}};
  for (const int input : vertex.inputs) {
    if (input != absent) best.left_out[input] = "no cut suits both";
  }
  // Tiles would spare nothing if it reads nothing that waits, or only what is small or stays in the cache.
  const bool is_small = tiling.rows == 0 && (largest_size(vertex) * 8 < large_from_bytes ||
                                             vertex.deferred().waiting_bytes < planned_from_bytes);
  if (vertex.step().is_view() || best.left_out.empty() || is_small) return best;

  const std::vector<std::pair<char, Index>> choices = choices_of(vertex);
  std::optional<double> most;
  for (unsigned chosen = (1U << choices.size()) - 1; chosen > 0; --chosen) {
    std::string cut;
    Shape cells;
    for (std::size_t i = 0; i < choices.size(); ++i) {
      if ((chosen >> (choices.size() - 1 - i) & 1U) == 0) continue;
      cut += choices[i].first;
      cells.push_back(choices[i].second);
    }
    std::optional<Candidate> candidate = Growth(graph, root, cells).grow(cut);
    if (!candidate) continue;
    candidate->tiles = tiles_for(graph, *candidate, cells, tiling);
    if (const std::optional<double> gain = gain_of(graph, *candidate, root); gain > most) {
      most = gain;
      best = *std::move(candidate);
      const auto is_final = [](const auto& entry) { return entry.second == full || entry.second == shared; };
      if (std::all_of(best.left_out.begin(), best.left_out.end(), is_final) && gain > 0) break;
    }
  }
  return best;
}

}  // namespace pairgrad::planner
