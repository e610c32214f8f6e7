// What a region's backward pass needs, and how much of that the tape keeps. A tile's inner results can be kept from the
// forward pass, which costs memory, or replayed from the region's inputs, which costs time. The budget goes first to
// the regions in which a byte spares the most arithmetic.
#include <set>

#include "region.hpp"

namespace pairgrad::planner {
namespace {

// What keeping all of a region's tiles would add to the tape, and spare the backward pass.
struct Offer {
  Region* region;
  double bytes = 0;
  double work = 0;
};

// The memory behind a tensor that the plan will compute, or null for one that the program had already.
const Value* planned_memory(const Tensor& x) {
  if (!x.is_deferred()) return nullptr;
  const Deferred& deferred = deferred_of(x);
  return deferred.step->is_view() ? planned_memory(deferred.inputs[0]) : &x.value();
}

}  // namespace

bool Region::has_at_hand(Index item, bool kept) const {
  const Item& it = items[item];
  return !it.step || it.whole.defined() || it.costly || (kept && !it.step->is_view());
}

std::vector<bool> Region::read_by_rules() const {
  std::vector<bool> marks(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Item& item = items[i];
    if (item.gradients.empty()) continue;
    marks[i] = item.step->operation.reads.result;
    for (std::size_t k = 0; k < item.inputs.size(); ++k) {
      if (item.inputs[k] != absent && item.step->operation.reads.input(k)) marks[item.inputs[k]] = true;
    }
  }
  return marks;
}

std::vector<bool> Region::needed(bool kept) const {
  std::vector<bool> marks = read_by_rules();
  for (Index i = std::ssize(items) - 1; i >= 0; --i) {
    if (!marks[i] || has_at_hand(i, kept)) continue;
    for (const Index input : items[i].inputs) {
      if (input != absent) marks[input] = true;
    }
  }
  return marks;
}

void share_budget(std::vector<Region>& regions, Index bytes) {
  std::set<const Value*> counted;
  std::vector<Offer> offers;
  Index largest = 0;
  for (Region& region : regions) {
    const std::vector<bool> if_replayed = region.needed(false);
    const std::vector<bool> if_kept = region.needed(true);
    Offer offer{&region};
    for (Index i = 0; i < std::ssize(region.items); ++i) {
      const Region::Item& item = region.items[i];
      const Index size = bytes_of(item.shape, item.dtype);
      if (item.whole.defined()) {
        const Value* memory = planned_memory(item.whole);
        const Index stored = memory ? bytes_of(memory->array.shape, memory->array.dtype) : 0;
        largest = std::max(largest, stored);
        if (if_replayed[i] && counted.insert(memory).second) region.held_bytes += stored;
      } else if (item.costly) {
        region.held_bytes += if_replayed[i] ? size : 0;
      } else if (!item.step->is_view()) {
        const double each = work_per_element(item.step->operation);
        offer.bytes += if_kept[i] ? static_cast<double>(size) : 0;
        offer.work += if_replayed[i] ? each * static_cast<double>(item.shape.elements()) : 0;
      }
    }
    bytes -= region.held_bytes;
    if (offer.bytes > 0) offers.push_back(offer);
  }

  std::stable_sort(offers.begin(), offers.end(),
                   [](const Offer& a, const Offer& b) { return a.work / a.bytes > b.work / b.bytes; });
  auto spare = static_cast<double>(bytes - largest);  // Leaving room for a gradient
  for (const auto& [region, size, work] : offers) {
    // Part of a region may be kept, so that memory has no cliff as the sizes grow.
    region->kept_share = std::clamp(spare / size, 0.0, 1.0);
    region->held_bytes += static_cast<Index>(region->kept_share * size);
    spare -= size;
  }
}

}  // namespace pairgrad::planner
