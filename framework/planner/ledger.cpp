#include "ledger.hpp"

#include <tuple>

namespace pairgrad::planner {

Ledger& Ledger::of_thread() {
  thread_local Ledger ledger;
  return ledger;
}

std::shared_ptr<Claim> Ledger::claim(const Tensor& x, Index bytes) {
  if (claims_.size() + results_.size() > tidy_at_) {
    std::erase_if(claims_, [](const auto& entry) { return entry.second.expired(); });
    std::erase_if(results_, [](const auto& entry) { return entry.expired(); });
    tidy_at_ = 2 * (claims_.size() + results_.size()) + 64;
  }
  std::weak_ptr<Claim>& entry = claims_[&x.value()];
  // A claim that is just ending on another thread may be for an earlier tensor at the same address.
  if (std::shared_ptr<Claim> known = entry.lock(); known && !known->value_.expired()) return known;
  auto made = std::make_shared<Claim>(total_, x);
  entry = made;
  x.is_deferred() ? results_.push_back(made) : made->charge(bytes);
  return made;
}

bool Ledger::is_over_limit() {
  // Any formula needs a few tensors at once, however large they are. What waits for longer goes cold in the cache.
  const auto limit_for = [](Index largest) {
    return 4 * largest + std::clamp(2 * largest, Index{2} << 20, Index{24} << 20);
  };
  const std::shared_ptr<Claim> known = largest_.lock();
  if (*total_ <= limit_for(known ? known->bytes_.load() : 0)) return false;
  // That total includes what the program holds anyway, so now it is worth counting properly.
  Index alone = 0;
  Index largest = 0;
  std::erase_if(claims_, [&](const auto& entry) {
    const std::shared_ptr<Claim> claim = entry.second.lock();
    if (!claim) return true;
    if (claim->value_.use_count() < claim.use_count()) alone += claim->bytes_;
    if (claim->bytes_ > largest) std::tie(largest, largest_) = std::tuple{claim->bytes_.load(), claim};
    return false;
  });
  return alone > limit_for(largest);
}

Tensor Ledger::oldest_end(bool (*suits)(const Tensor&)) {
  while (!results_.empty() && results_.front().expired()) results_.pop_front();
  for (const std::weak_ptr<Claim>& entry : results_) {
    if (entry.use_count() != 1) continue;
    const std::shared_ptr<Claim> claim = entry.lock();
    Tensor x(claim ? claim->value_.lock() : nullptr);
    if (x.is_deferred() && suits(x)) return x;
  }
  return {};
}

}  // namespace pairgrad::planner
