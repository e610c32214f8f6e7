#include "scheduler.hpp"

#include "context.hpp"
#include "recording.hpp"

namespace pairgrad {

Context& context() {
  thread_local Context context{default_scheduler()};
  return context;
}

namespace {

// The recording that `x` waits under, or null if that has closed. The caller holds its guard.
const Recording* open_recording_of(const Tensor& x) {
  const std::shared_ptr<Recording> recording = x.value().waiting->recording.lock();
  return recording && recording->is_open() ? recording.get() : nullptr;
}

bool waits_under(const Tensor& x, const std::recursive_mutex& guard, const Recording* open) {
  return x.is_deferred() && x.value().guard.get() == &guard && open_recording_of(x) == open;
}

}  // namespace

void compute(std::span<const Tensor> tensors, Purpose purpose) {
  for (const Tensor& first : tensors) {
    if (!first.is_deferred()) continue;
    const std::lock_guard lock(*first.value().guard);
    if (!first.is_deferred()) continue;  // Another thread computed it while this one waited for the lock.
    const Recording* open = open_recording_of(first);
    std::vector<Tensor> together;
    for (const Tensor& x : tensors) {
      if (waits_under(x, *first.value().guard, open)) together.push_back(x);
    }
    const std::shared_ptr<const Scheduler> scheduler = together[0].value().waiting->scheduler;
    scheduler->compute(together, purpose);
  }
}

void compute(std::span<const Tensor> tensors) { compute(tensors, Purpose::reading); }

Tensor compute(Tensor x) {
  x.array();
  return x;
}

bool waits_here(const Tensor& x) {
  if (!x.is_deferred()) return false;
  const Recording& current = *Recording::current();
  const std::lock_guard lock(*current.guard);
  return waits_under(x, *current.guard, current.is_open() ? &current : nullptr);
}

}  // namespace pairgrad
