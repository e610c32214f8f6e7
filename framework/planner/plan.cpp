// From the graph of deferred operations to a list of regions. The last operation starts a region, which takes in as
// many of those before it as it can. The results that it reads from outside must be stored, so each starts a region in
// turn.
#include <tuple>
#include <unordered_map>

#include "graph.hpp"

namespace pairgrad::planner {
namespace {

Graph graph_of(std::span<const Tensor> targets) {
  Graph graph;
  std::unordered_map<const Value*, int> numbers;
  for (Tensor& x : waiting_for(targets)) {
    const int number = numbers[&x.value()] = static_cast<int>(graph.size());
    Vertex& vertex = graph.emplace_back(Vertex{std::move(x)});
    for (const Tensor& input : vertex.deferred().inputs) {
      vertex.inputs.push_back(input.is_deferred() ? numbers.at(&input.value()) : absent);
      if (input.is_deferred()) graph[vertex.inputs.back()].consumers.push_back(number);
    }
  }
  for (const Tensor& x : targets) graph[numbers.at(&x.value())].stored = true;
  return graph;
}

// Whether the program has let go of a ready input, as a loop does of its last state.
bool reads_forgotten_input(const Deferred& deferred) {
  for (std::size_t i = 0; i < deferred.inputs.size(); ++i) {
    const Tensor& x = deferred.inputs[i];
    if (x.defined() && !x.is_deferred() && 2 * x.size() >= deferred.step->operation.shape.elements() &&
        x.shared_value().use_count() <= deferred.input_claims[i].use_count()) {
      return true;
    }
  }
  return false;
}

// A tensor that the program still holds may be read later, and would be computed again unless it is stored now. Most
// never are read, so one is stored only if a product lies behind it, if it has been computed before, or if storing it
// frees as much as it takes. A repeatable one, which would take much memory, is computed several times first.
// Unless the program `may_read`, only those count that other waiting operations will read.
void store_what_is_held(Graph& graph, bool may_read) {
  std::vector<int> cost(graph.size());
  for (std::size_t i = 0; i < graph.size(); ++i) {
    Vertex& vertex = graph[i];
    cost[i] =
        std::max(vertex.step().runs, vertex.step().is_product() || reads_forgotten_input(vertex.deferred()) ? 1 : 0);
    for (const int input : vertex.inputs) {
      if (input != absent && !graph[input].stored) cost[i] = std::max(cost[i], cost[input]);
    }
    const auto holders = may_read ? vertex.tensor.shared_value().use_count() : vertex.deferred().own_claim.use_count();
    const bool held = holders > 1 + std::ssize(vertex.consumers);
    if (held && cost[i] >= (vertex.step().repeatable ? 4 : 1)) vertex.stored = true;
  }
}

// Too costly to compute again for the backward pass. The work of a product of two results, such as attention's, grows
// with the length of the input, while that of a product with weights does not.
bool is_costly(const Vertex& vertex, const Candidate::Member& member, const Tiles& tiles) {
  return vertex.step().is_product() && !vertex.step().inflated && tiles.divide(member.inputs[0]) &&
         tiles.divide(member.inputs[1]);
}

// Lists the members in order, each after any input that it brings in from outside.
Region region_of(const Graph& graph, const Candidate& candidate) {
  Region region{{}, candidate.tiles};
  std::unordered_map<int, Index> results;
  std::map<std::tuple<const Value*, Index, Placement>, Index> inputs;
  for (const auto& [number, member] : candidate.members) {
    const Vertex& vertex = graph[number];
    const Deferred& deferred = vertex.deferred();
    Region::Item item{vertex.tensor.shape(), vertex.tensor.dtype(), member.placement, deferred.slot};
    if (vertex.stored && !member.repeated) item.whole = vertex.tensor;
    item.step = deferred.step;
    item.costly = is_costly(vertex, member, candidate.tiles);
    for (std::size_t i = 0; i < vertex.inputs.size(); ++i) {
      const Tensor& x = deferred.inputs[i];
      const Index slot = deferred.input_slots.empty() ? untracked : deferred.input_slots[i];
      Index source = absent;
      if (const auto result = results.find(vertex.inputs[i]); result != results.end()) {
        source = result->second;
      } else if (x.defined()) {
        const auto [entry, is_new] = inputs.try_emplace({&x.value(), slot, member.inputs[i]}, std::ssize(region.items));
        source = entry->second;
        if (is_new) region.items.push_back({x.shape(), x.dtype(), member.inputs[i], slot, x});
        if (const int input = vertex.inputs[i]; is_new && input != absent && context().observer) {
          region.items.back().left_out =
              fmt::format("{} {}: {}", graph[input].operation().name, x.shape(), candidate.left_out.at(input));
        }
      }
      item.inputs.push_back(source);
      if (!deferred.input_slots.empty()) item.gradients.push_back(slot == untracked ? untracked : source);
    }
    results[number] = std::ssize(region.items);
    region.items.push_back(std::move(item));
  }
  return region;
}

}  // namespace

std::vector<Region> plan(std::span<const Tensor> targets, const Tiling& tiling, bool store_held) {
  Graph graph = graph_of(targets);
  store_what_is_held(graph, store_held);
  std::vector<Region> regions;
  for (int root = static_cast<int>(graph.size()) - 1; root >= 0; --root) {
    if (graph[root].settled) continue;
    const Candidate candidate = best_candidate(graph, root, tiling);
    regions.push_back(region_of(graph, candidate));
    for (const auto& [number, member] : candidate.members) {
      graph[number].settled = !member.repeated;
      graph[number].repeats += member.repeated ? 1 : 0;
    }
    for (const auto& [number, reason] : candidate.left_out) graph[number].stored = true;
  }
  std::reverse(regions.begin(), regions.end());
  return regions;
}

}  // namespace pairgrad::planner
