// From the graph of deferred operations to a list of regions.
#include <tuple>
#include <unordered_map>

#include "graph.hpp"

namespace pairgrad {
namespace {

using planner::Draft;
using planner::Graph;
using planner::Node;

Graph graph_of(std::span<const Tensor> targets) {
  Graph graph;
  std::unordered_map<const Value*, int> numbers;
  for (Tensor& x : waiting_for(targets)) {
    const int number = numbers[&x.value()] = static_cast<int>(graph.size());
    Node& node = graph.emplace_back(Node{std::move(x)});
    for (const Tensor& input : node.deferred().inputs) {
      node.inputs.push_back(input.is_deferred() ? numbers.at(&input.value()) : absent);
      if (input.is_deferred()) graph[node.inputs.back()].consumers.push_back(number);
    }
  }
  for (const Tensor& x : targets) graph[numbers.at(&x.value())].stored = true;
  return graph;
}

// A tensor that the program holds may be read later, and would then be computed again. That is left to happen if it is
// cheap and has not happened before, or, for a while, if the tensor is inflated.
void store_what_is_held(Graph& graph) {
  std::vector<int> cost(graph.size());
  for (std::size_t i = 0; i < graph.size(); ++i) {
    Node& node = graph[i];
    cost[i] = std::max(node.step().runs, node.operation().depth > 0 ? 1 : 0);
    for (const int input : node.inputs) {
      if (input != absent && !graph[input].stored) cost[i] = std::max(cost[i], cost[input]);
    }
    const bool held = node.tensor.shared_value().use_count() > 1 + std::ssize(node.consumers);
    if (held && cost[i] >= (node.step().inflated ? 8 : 1)) node.stored = true;
  }
}

// A product of two results grows costlier with their length, while one with weights does not.
bool is_costly(const Node& node, const Draft::Member& member, const Tiles& tiles) {
  return node.operation().depth > 0 && !node.step().inflated && tiles.divide(member.inputs[0]) &&
         tiles.divide(member.inputs[1]);
}

Region region_of(const Graph& graph, const Draft& draft) {
  Region region{{}, draft.tiles};
  std::unordered_map<int, Index> results;
  std::map<std::tuple<const Value*, Index, Placement>, Index> inputs;
  for (const auto& [number, member] : draft.members) {
    const Node& node = graph[number];
    const Deferred& deferred = node.deferred();
    Region::Item item{node.tensor.shape(), node.tensor.dtype(), member.placement, deferred.slot};
    if (node.stored && !member.repeated) item.whole = node.tensor;
    item.step = deferred.step;
    item.costly = is_costly(node, member, draft.tiles);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Tensor& x = deferred.inputs[i];
      const Index slot = deferred.input_slots.empty() ? untracked : deferred.input_slots[i];
      Index source = absent;
      if (const auto result = results.find(node.inputs[i]); result != results.end()) {
        source = result->second;
      } else if (x.defined()) {
        const auto [entry, is_new] = inputs.try_emplace({&x.value(), slot, member.inputs[i]}, std::ssize(region.items));
        source = entry->second;
        if (is_new) region.items.push_back({x.shape(), x.dtype(), member.inputs[i], slot, x});
        if (const int input = node.inputs[i]; is_new && input != absent && context().observer) {
          region.items.back().left_out =
              fmt::format("{} {}: {}", graph[input].operation().name, x.shape(), draft.left_out.at(input));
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
  if (store_held) store_what_is_held(graph);
  std::vector<Region> regions;
  for (int root = static_cast<int>(graph.size()) - 1; root >= 0; --root) {
    if (graph[root].settled) continue;
    const Draft draft = best_draft(graph, root, tiling);
    regions.push_back(region_of(graph, draft));
    for (const auto& [number, member] : draft.members) graph[number].settled = !member.repeated;
    for (const auto& [number, reason] : draft.left_out) graph[number].stored = true;
  }
  std::reverse(regions.begin(), regions.end());
  return regions;
}

}  // namespace pairgrad
