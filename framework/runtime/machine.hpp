#pragma once

#include <pthread.h>

#include <cstdint>
#include <filesystem>
#include <limits>

// Guards all that is particular to Linux. Defining PAIRGRAD_PORTABLE tests there what other systems get.
#if defined(__linux__) && !defined(PAIRGRAD_PORTABLE)
#define PAIRGRAD_LINUX
#endif

namespace pairgrad {

/// The cores that this process may use, within its CPU affinity and its container's quota.
int available_cores();

/// The bytes of memory that this process may use, within its container's and its own limits.
std::int64_t available_memory();

namespace kernels {

/// The bytes that this process has in memory, apart from mapped files, or 0 if the system does not tell.
std::int64_t resident_memory();
/// The bytes that it may still map, under `ulimit -v` and `ulimit -d`.
std::int64_t address_space_left();

/// Lets a new thread run on all the available cores. It would otherwise inherit OpenMP's binding of its maker.
void allow_all_cores(pthread_t thread);

/// What a Linux container or service allows this process.
struct CgroupLimits {
  std::int64_t cores = std::numeric_limits<std::int64_t>::max();
  std::int64_t memory = std::numeric_limits<std::int64_t>::max();
};

/// The tightest limits of this process's groups and their ancestors, version 1 or 2, in the file system under `root`.
CgroupLimits cgroup_limits(const std::filesystem::path& root = "/");

}  // namespace kernels

}  // namespace pairgrad
