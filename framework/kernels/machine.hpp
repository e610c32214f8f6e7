#pragma once

#include <cstdint>
#include <string>

namespace pairgrad {

/// The cores that this process may use, within its CPU affinity and its container's quota.
int available_cores();

/// The bytes of memory that this process may use, within its container's and its own limits.
std::int64_t available_memory();

/// The vector instruction set that the kernels were built for.
std::string instruction_set();

}  // namespace pairgrad
