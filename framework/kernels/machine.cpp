#include "pairgrad/framework/kernels/machine.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "pairgrad/framework/kernels/cgroup.hpp"
#include "pairgrad/framework/kernels/simd.hpp"

namespace pairgrad {

int available_cores() {
  std::int64_t cores = std::thread::hardware_concurrency();
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::max<std::int64_t>(1, std::min(cores, kernels::cgroup_limits().cores)));
}

std::int64_t available_memory() {
  std::int64_t bytes =
      std::min<std::int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), kernels::cgroup_limits().memory);
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < static_cast<rlim_t>(bytes)) {
    bytes = static_cast<std::int64_t>(limit.rlim_cur);
  }
  return bytes;
}

std::string instruction_set() { return xsimd::default_arch::name(); }

}  // namespace pairgrad
