// Reads the limits of a Linux control group.
#include <fstream>
#include <string>

#include "../base/shape.hpp"
#include "machine.hpp"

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

  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    Index memory = 0;
    std::ifstream(group / name) >> memory;
    if (memory > 0) limits.memory = std::min(limits.memory, memory);
  }
}

// Version 1 may list the controllers in another order than their folder's name has them.
std::filesystem::path folder_of(const std::string& controllers, const std::filesystem::path& mounts) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(mounts, error)) {
    const std::string name = entry.path().filename();
    if (std::is_permutation(name.begin(), name.end(), controllers.begin(), controllers.end())) return entry;
  }
  return mounts / controllers;
}

}  // namespace

CgroupLimits cgroup_limits(const std::filesystem::path& root) {
  CgroupLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    std::filesystem::path group = folder_of(controllers, root / "sys/fs/cgroup");
    tighten(limits, group);
    for (const auto& part : std::filesystem::path(path).relative_path()) tighten(limits, group /= part);
  }
  return limits;
}

}  // namespace pairgrad::kernels
