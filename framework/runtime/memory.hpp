#pragma once

#include <cstddef>
#include <memory>

namespace pairgrad {

/// Gives back to the system the freed buffers that pairgrad keeps for reuse.
void release_cached_memory();

/// Bytes of tensor memory that pairgrad holds, in use or kept for reuse.
std::size_t held_memory();

namespace kernels {

/// Uninitialised memory, aligned to a cache line. Freed blocks are reused, because fresh pages cost a fault each.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

}  // namespace kernels
}  // namespace pairgrad
