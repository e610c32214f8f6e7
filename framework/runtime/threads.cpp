#include "threads.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "machine.hpp"

#ifdef PAIRGRAD_LINUX
#include <malloc.h>
#endif

namespace pairgrad {
namespace {

thread_local bool within_task = false;
thread_local const Rehearsal* rehearsal = nullptr;
std::atomic<kernels::Team> host_team = nullptr;

std::atomic<int>& thread_count() {
  static std::atomic<int> count = available_cores();
  return count;
}

// Waking a sleeping thread takes longer than the gap between most jobs, so a waiter spins briefly first.
class Signal {
 public:
  template <class Ready>
  void wait(const Ready& ready) {
    const auto give_up = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    while (!ready()) {
      if (std::chrono::steady_clock::now() < give_up) continue;
      std::unique_lock lock(mutex_);
      changed_.wait(lock, ready);
    }
  }

  void notify() {
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
};

// Each thread starts on its own share of the tasks and then helps with the others'. Successive jobs thus give a
// thread the same part of a tensor, which is still in its core's cache.
class Job {
 public:
  Job(Index count, const std::function<void(Index)>& task) : task_(task), count_(count), claimed_(threads()) {}

  void work(int thread) {
    within_task = true;
    const Index shares = std::ssize(claimed_);
    for (Index offset = 0; offset < shares; ++offset) {
      const Index share = (thread + offset) % shares;
      const Index first = divide_up(count_ * share, shares);
      const Index end = divide_up(count_ * (share + 1), shares);
      for (Index i = first + claimed_[share]++; i < end; i = first + claimed_[share]++) run(i);
    }
    within_task = false;
  }

  // Waits for tasks, not for threads: a worker that the system has not scheduled holds nothing up.
  void finish() {
    done_.wait([&] { return finished_ == count_; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  void run(Index i) {
    try {
      if (!failed_) task_(i);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
    if (++finished_ == count_) done_.notify();
  }

  const std::function<void(Index)>& task_;
  Index count_;
  std::vector<std::atomic<Index>> claimed_;
  std::atomic<Index> finished_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  Signal done_;
};

// Workers help with the newest job. A caller can always finish its own alone, so user threads need not take turns.
class Workers {
 public:
  void offer(const std::shared_ptr<Job>& job) {
    {
      const std::lock_guard lock(mutex_);
      // If the system refuses a thread, those that there are do the same work.
      while (started_ < threads() - 1 && start_worker()) ++started_;
      newest_ = job;
    }
    ++offers_;
    offered_.notify();
  }

 private:
  // Under `ulimit -v`, a worker's stack and its own arena of malloc's would take 72 MiB from the tensors. Starting only
  // as many as fit would let a higher limit leave less room, so all start, with small stacks and one shared arena.
  bool start_worker() {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
#ifndef PAIRGRAD_LINUX
    pthread_attr_setstacksize(&attributes, 8 << 20);  // As is usual on Linux. macOS would give 512 KiB.
#endif
    if (kernels::address_space_left() != std::numeric_limits<Index>::max()) {
      pthread_attr_setstacksize(&attributes, 2 << 20);  // What glibc gives under `ulimit -s unlimited`
#ifdef M_ARENA_MAX
      mallopt(M_ARENA_MAX, 1);
#endif
    }
    pthread_t thread;
    const auto enter = [](void* self) -> void* { static_cast<Workers*>(self)->serve(); };
    const bool has_started = pthread_create(&thread, &attributes, enter, this) == 0;
    pthread_attr_destroy(&attributes);
    if (has_started) kernels::allow_all_cores(thread);
    return has_started;
  }

  [[noreturn]] void serve() {
    const int number = serving_++;
    for (Index seen = 0;;) {
      offered_.wait([&] { return offers_ != seen && number < threads() - 1; });
      seen = offers_;
      newest()->work(number + 1);
    }
  }

  std::shared_ptr<Job> newest() {
    const std::lock_guard lock(mutex_);
    return newest_;
  }

  std::mutex mutex_;
  std::shared_ptr<Job> newest_;
  int started_ = 0;
  std::atomic<int> serving_ = 0;
  std::atomic<Index> offers_ = 0;
  Signal offered_;
};

// Never destroyed: its threads sleep until the process ends. A forked child has none of them, and starts its own.
Workers& workers() {
  static Workers* current = new Workers;
  [[maybe_unused]] static const int on_fork = pthread_atfork(nullptr, nullptr, [] { current = new Workers; });
  return *current;
}

}  // namespace

Rehearsal::Rehearsal() : outer_(std::exchange(rehearsal, this)) {}

Rehearsal::~Rehearsal() { rehearsal = outer_; }

int threads() { return thread_count(); }

void set_threads(int count) {
  require(count >= 1 && count <= 1024, "set_threads: the count must be from 1 to 1024, but is {}", count);
  thread_count() = count;
}

void kernels::work_on(Team team) { host_team = team; }

int kernels::free_threads() { return within_task ? 1 : threads(); }

void kernels::parallel_for(Index count, const std::function<void(Index)>& task) {
  if (count <= 1 || free_threads() == 1) {
    for (Index i = 0; i < count; ++i) task(i);
    return;
  }
  const auto job = std::make_shared<Job>(count, task);
  const auto start = std::chrono::steady_clock::now();
  if (const Team team = host_team) {
    team([&](int thread) { job->work(thread); });
  } else {
    if (!rehearsal) workers().offer(job);
    job->work(0);
  }
  job->finish();
  if (rehearsal)
    rehearsal->seconds_by_tasks[count] +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace pairgrad
