#include "machine.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <thread>
#include <tuple>

namespace pairgrad {

namespace {

struct Usage {
  std::int64_t mapped, resident, data;
};

// It allocates nothing, since it is asked when memory is short.
Usage usage() {
  std::array<char, 256> text{};
  if (const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC); file >= 0) {
    std::ignore = read(file, text.data(), text.size() - 1);
    close(file);
  }
  std::array<std::int64_t, 6> fields{};
  for (char* next = text.data(); std::int64_t & field : fields)
    field = std::strtoll(next, &next, 10) * sysconf(_SC_PAGESIZE);
  return {fields[0], fields[1], fields[5]};
}

constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max();

std::int64_t limit_of(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? static_cast<std::int64_t>(std::min<rlim_t>(limit.rlim_cur, unlimited))
                                          : unlimited;
}

}  // namespace

std::int64_t kernels::resident_memory() { return usage().resident; }

std::int64_t kernels::address_space_left() {
  const std::int64_t mapped = limit_of(RLIMIT_AS);
  const std::int64_t data = limit_of(RLIMIT_DATA);
  if (std::min(mapped, data) == unlimited) return unlimited;
  const Usage used = usage();
  return std::min(mapped - used.mapped, data - used.data);
}

int available_cores() {
  std::int64_t cores = std::thread::hardware_concurrency();
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::max<std::int64_t>(1, std::min(cores, kernels::cgroup_limits().cores)));
}

std::int64_t available_memory() {
  return std::min<std::int64_t>({sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), kernels::cgroup_limits().memory,
                                 limit_of(RLIMIT_AS), limit_of(RLIMIT_DATA), limit_of(RLIMIT_RSS)});
}

}  // namespace pairgrad
