#include "sharing.hpp"

#include <deque>
#include <optional>

#include "../autodiff/observer.hpp"
#include "../kernels/map.hpp"
#include "../kernels/reduce.hpp"
#include "../runtime/threads.hpp"

namespace pairgrad::planner {
namespace {

// The tiles that one thread starts on, as a run of chunks. Their sums are added as early as their order allows, to free
// their memory.
class Share {
 public:
  std::size_t add_chunk() {
    finished_.emplace_back();
    return finished_.size() - 1;
  }

  void finish(std::size_t chunk, PartialSums sums, kernels::Formula combination) {
    const std::lock_guard lock(mutex_);
    finished_[chunk] = std::move(sums);
    for (; added_ < finished_.size() && finished_[added_]; ++added_) {
      for (auto& [key, sum] : *finished_[added_]) combine_onto(totals[key], std::move(sum), combination);
    }
  }

  PartialSums totals;

 private:
  std::mutex mutex_;
  std::vector<std::optional<PartialSums>> finished_;
  std::size_t added_ = 0;
};

// Each piece of each sum is added up over the shares by one task.
PartialSums merged(std::deque<Share>& shares, kernels::Formula combination) {
  std::map<PartialSums::key_type, std::vector<kernels::Array>> terms;
  for (Share& share : shares) {
    for (auto& [key, sum] : share.totals) {
      if (sum.defined()) terms[key].push_back(std::move(sum).release());
    }
  }
  PartialSums totals;
  std::vector<std::vector<kernels::Array>> sums;
  for (auto& [key, parts] : terms) {
    if (parts.size() > 1 && !kernels::is_writable(parts[0])) {
      parts[0] = kernels::accumulate(std::move(parts[0]), std::move(parts.back()), combination);
      parts.pop_back();
    }
    totals[key] = parts[0];
    if (parts.size() > 1) sums.push_back(std::move(parts));
  }
  kernels::add_onto_first(sums, combination);
  return totals;
}

struct Chunk {
  Index first;
  Index end;
  Share* share;
  std::size_t place;
};

}  // namespace

void combine_onto(Tensor& total, Tensor term, kernels::Formula combination) {
  if (!total.defined() || !term.defined()) return add_onto(total, std::move(term));
  total = kernels::accumulate(std::move(total).release(), std::move(term).release(), combination);
}

PartialSums for_each_tile(Index tiles, kernels::Formula combination,
                          const std::function<void(Index, bool, PartialSums&)>& work) {
  // Each share is cut into ever smaller chunks, so that the threads finish together even if one is held up.
  const Index count = threads();
  std::deque<Share> shares(count);
  std::vector<Chunk> chunks;
  for (Index share = 0, first = 0; share < count; ++share) {
    for (const Index end = divide_up(tiles * (share + 1), count); first < end; first = chunks.back().end) {
      const Index size = divide_up(end - first, count == 1 ? 1 : 2);
      chunks.push_back({first, first + size, &shares[share], shares[share].add_chunk()});
    }
  }

  Context inside = context();
  inside.recording = nullptr;
  inside.at_once = true;
  kernels::parallel_for(std::ssize(chunks), [&](Index number) {
    const Override scopes(context(), inside);
    Observer::tell(&Observer::resumed);
    const Chunk& chunk = chunks[number];
    PartialSums sums;
    for (Index tile = chunk.first; tile < chunk.end; ++tile) work(tile, tile + 1 < chunk.end, sums);
    chunk.share->finish(chunk.place, std::move(sums), combination);
  });
  Observer::tell(&Observer::resumed);
  return merged(shares, combination);
}

}  // namespace pairgrad::planner
