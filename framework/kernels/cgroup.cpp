#include "pairgrad/framework/kernels/cgroup.hpp"

#include <fstream>
#include <string>

#include "pairgrad/framework/kernels/shape.hpp"

namespace pairgrad::kernels {
namespace {

// No limit is spelled "max" or -1. Neither reads as a positive number, and nor does a missing file.
void tighten(CgroupLimits& limits, const std::filesystem::path& group) {
  Index quota = 0;
  Index period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  if (quota > 0 && period > 0) limits.cores = std::min(limits.cores, divide_up(quota, period));

  Index memory = 0;
  std::ifstream(group / "memory.max") >> memory;
  std::ifstream(group / "memory.limit_in_bytes") >> memory;
  if (memory > 0) limits.memory = std::min(limits.memory, memory);
}

}  // namespace

CgroupLimits cgroup_limits(const std::filesystem::path& root) {
  CgroupLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    tighten(limits, group);
    for (const auto& part : std::filesystem::path(path).relative_path()) tighten(limits, group /= part);
  }
  return limits;
}

}  // namespace pairgrad::kernels
