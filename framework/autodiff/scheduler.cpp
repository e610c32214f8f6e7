#include "scheduler.hpp"

#include "context.hpp"
#include "recording.hpp"

namespace pairgrad {

Context& context() {
  thread_local Context context{default_scheduler()};
  return context;
}

void compute(std::span<const Tensor> tensors, Purpose purpose) {
  for (const Tensor& first : tensors) {
    if (!first.is_deferred()) continue;
    const std::lock_guard lock(*first.value().guard);
    std::vector<Tensor> together;
    for (const Tensor& x : tensors) {
      if (x.is_deferred() && x.value().guard == first.value().guard) together.push_back(x);
    }
    if (together.empty()) continue;  // Another thread computed them while this one waited for the lock.
    const std::shared_ptr<const Scheduler> scheduler = together[0].value().waiting->scheduler;
    scheduler->compute(together, purpose);
  }
}

void compute(std::span<const Tensor> tensors) { compute(tensors, Purpose::reading); }

Tensor compute(Tensor x) {
  x.array();
  return x;
}

bool waits_here(const Tensor& x) { return x.is_deferred() && x.value().guard == Recording::current()->guard; }

}  // namespace pairgrad
