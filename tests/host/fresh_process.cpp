// Reports what pairgrad makes of a process that has just started, since threads and malloc's arenas last for good.
// fresh-process prints its threads, and the cores that they may run on between them.
// fresh-process ROOM has five threads under a `ulimit -v` that leaves ROOM MiB. It prints the threads that worked, and
// the MiB of tensors that then fit.
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <mutex>
#include <pairgrad/pairgrad.hpp>
#include <thread>

extern "C" void omp_set_dynamic(int enabled);  // Without omp.h, which clang-tidy may not have

namespace pg = pairgrad;

namespace {

// The affinity of each thread that takes part in a job. A task waits for the others, so that no thread takes two.
std::map<std::thread::id, cpu_set_t> working_threads() {
  std::mutex mutex;
  std::map<std::thread::id, cpu_set_t> seen;
  const auto arrived = [&] {
    const std::lock_guard lock(mutex);
    sched_getaffinity(0, sizeof(cpu_set_t), &seen[std::this_thread::get_id()]);
    return std::ssize(seen);
  };
  pg::kernels::parallel_for(pg::threads(), [&](pg::Index /*task*/) {
    for (int wait = 0; arrived() < pg::threads() && wait < 2000; ++wait)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
  return seen;
}

void report_cores() {
  cpu_set_t all{};
  for (const auto& [thread, cores] : working_threads()) CPU_OR(&all, &all, &cores);
  fmt::print("{} {}", pg::threads(), CPU_COUNT(&all));
}

void report_memory(rlim_t room) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * getpagesize() + (room << 20);
  const rlimit cap{bytes, bytes};
  setrlimit(RLIMIT_AS, &cap);
  pg::set_threads(5);
  const std::size_t threads = working_threads().size();
  std::vector<std::shared_ptr<std::byte>> blocks;
  try {
    while (true) blocks.push_back(pg::kernels::allocate(1 << 20));
  } catch (const pg::Error&) {
    fmt::print("{} {}", threads, blocks.size());
  }
}

}  // namespace

int main(int count, char** words) {
  omp_set_dynamic(0);  // Any call keeps the linker from dropping OpenMP.
  count > 1 ? report_memory(std::strtoul(words[1], nullptr, 10)) : report_cores();
}
