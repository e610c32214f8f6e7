#include "machine.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <thread>
#include <tuple>
#include <vector>

namespace pairgrad {

namespace {

struct Usage {
  std::int64_t mapped, resident, data;
};

// It allocates nothing, since it is asked when memory is short.
Usage usage() {
  std::array<char, 256> text{};
#ifdef PAIRGRAD_LINUX
  if (const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC); file >= 0) {
    std::ignore = read(file, text.data(), text.size() - 1);
    close(file);
  }
#endif
  std::array<std::int64_t, 6> fields{};
  for (char* next = text.data(); std::int64_t & field : fields)
    field = std::strtoll(next, &next, 10) * sysconf(_SC_PAGESIZE);
  // The third field is the resident pages of mapped files, which the system can drop and read again.
  return {fields[0], fields[1] - fields[2], fields[5]};
}

constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max();

std::int64_t limit_of(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? static_cast<std::int64_t>(std::min<rlim_t>(limit.rlim_cur, unlimited))
                                          : unlimited;
}

#ifdef PAIRGRAD_LINUX
// The calling thread's affinity, unless OpenMP has narrowed it. Under OMP_PROC_BIND, OpenMP divides the affinity that
// the process started with into "places", and binds the thread to one. It may then use all the places.
std::optional<cpu_set_t> allowed_cores() {
  cpu_set_t own;
  if (sched_getaffinity(0, sizeof own, &own) != 0) return std::nullopt;
  const auto places = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_get_place_num_procs"));
  const auto cores_of = reinterpret_cast<void (*)(int, int*)>(dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids"));
  const auto cores_at_start = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_procs"));
  if (!places || !size_of || !cores_of || !cores_at_start) return own;
  cpu_set_t all{};
  bool is_bound = false;
  for (int place = 0; place < places(); ++place) {
    std::vector<int> cores(size_of(place));
    cores_of(place, cores.data());
    cpu_set_t one{};
    for (const int core : cores) CPU_SET(core, &one);
    is_bound = is_bound || CPU_EQUAL(&one, &own);
    CPU_OR(&all, &all, &one);
  }
  // GOMP_CPU_AFFINITY makes places of whatever it lists, even of cores that the process was denied.
  return is_bound && CPU_COUNT(&all) <= cores_at_start() ? all : own;
}
#endif

}  // namespace

std::int64_t kernels::resident_memory() { return usage().resident; }

std::int64_t kernels::address_space_left() {
  const std::int64_t mapped = limit_of(RLIMIT_AS);
  const std::int64_t data = limit_of(RLIMIT_DATA);
  if (std::min(mapped, data) == unlimited) return unlimited;
  const Usage used = usage();
  return std::min(mapped - used.mapped, data - used.data);
}

void kernels::allow_all_cores([[maybe_unused]] pthread_t thread) {
#ifdef PAIRGRAD_LINUX
  if (const auto allowed = allowed_cores()) pthread_setaffinity_np(thread, sizeof *allowed, &*allowed);
#endif
}

int available_cores() {
  std::int64_t cores = std::thread::hardware_concurrency();
#ifdef PAIRGRAD_LINUX
  if (const auto allowed = allowed_cores()) cores = CPU_COUNT(&*allowed);
  cores = std::min(cores, kernels::cgroup_limits().cores);
#endif
  return static_cast<int>(std::max<std::int64_t>(1, cores));
}

std::int64_t available_memory() {
  std::int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
#ifdef PAIRGRAD_LINUX
  bytes = std::min(bytes, kernels::cgroup_limits().memory);
#endif
  return std::min({bytes, limit_of(RLIMIT_AS), limit_of(RLIMIT_DATA), limit_of(RLIMIT_RSS)});
}

}  // namespace pairgrad
