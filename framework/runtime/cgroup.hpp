#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>

namespace pairgrad::kernels {

/// What a Linux container or service allows this process. Other systems have no such files, and so no limits.
struct CgroupLimits {
  std::int64_t cores = std::numeric_limits<std::int64_t>::max();
  std::int64_t memory = std::numeric_limits<std::int64_t>::max();
};

/// The tightest limits of this process's groups and their ancestors, version 1 or 2, in the file system under `root`.
CgroupLimits cgroup_limits(const std::filesystem::path& root = "/");

}  // namespace pairgrad::kernels
