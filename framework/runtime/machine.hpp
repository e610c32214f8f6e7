#pragma once

#include <cstdint>
#include <string>

namespace pairgrad {

/// The cores that this process may use, within its CPU affinity and its container's quota.
int available_cores();

/// The bytes of memory that this process may use, within its container's and its own limits.
std::int64_t available_memory();

namespace kernels {

/// The bytes that this process has in memory, or 0 if the system does not tell.
std::int64_t resident_memory();
/// The bytes that it may still map, under `ulimit -v` and `ulimit -d`.
std::int64_t address_space_left();

}  // namespace kernels

/// The vector instructions in use: "baseline", which is SSE2 or NEON, "avx2" or "avx512".
std::string instruction_set();

}  // namespace pairgrad
