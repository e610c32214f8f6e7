#include "ledger.hpp"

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

// Any formula needs a few tensors at once, however large they are. What waits for longer goes cold in the cache.
bool Ledger::is_over_limit() {
  const auto exceeds = [&] {
    const std::shared_ptr<Claim> largest = largest_.lock();
    const Index bytes = largest ? largest->bytes_.load() : 0;
    return *total_ > 4 * bytes + std::clamp(2 * bytes, Index{2} << 20, Index{24} << 20);
  };
  if (!exceeds()) return false;
  for (Index most = 0; const auto& entry : claims_) {
    if (const std::shared_ptr<Claim> claim = entry.second.lock(); claim && claim->bytes_ > most) {
      most = claim->bytes_;
      largest_ = claim;
    }
  }
  return exceeds();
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
