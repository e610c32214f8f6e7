#include "memory.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "../base/error.hpp"
#include "machine.hpp"
#include "threads.hpp"

#ifdef PAIRGRAD_LINUX
#include <malloc.h>
#include <sys/mman.h>
#endif

namespace pairgrad {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t cache_line = 64;
constexpr std::size_t huge_page = 2 * mebibyte;

#ifdef __SANITIZE_ADDRESS__
constexpr bool reuse_blocks = false;  // Reuse would hide faults from the sanitizer.
#else
constexpr bool reuse_blocks = true;
#endif

// Blocks come in four sizes per doubling: 256, 320, 384, 448, 512, 640...
constexpr int classes_per_doubling = 4;
constexpr int class_count = 56 * classes_per_doubling;

constexpr std::size_t size_of_class(int size_class) {
  return (cache_line * (classes_per_doubling + size_class % classes_per_doubling))
         << (size_class / classes_per_doubling);
}

constexpr int class_of_size(std::size_t bytes) {
  const std::size_t lines_below = (std::max(bytes, size_of_class(0)) - 1) / cache_line;
  const int doublings = std::max(static_cast<int>(std::bit_width(lines_below)) - 3, 0);
  return doublings * classes_per_doubling + static_cast<int>(lines_below >> doublings) - 3;
}

static_assert(class_of_size(0) == 0 && class_of_size(257) == 1 && size_of_class(class_of_size(mebibyte)) == mebibyte);

struct Block {
  std::byte* data;
  int size_class;
};

struct FreeLists {
  std::array<std::vector<std::byte*>, class_count> lists;
  std::size_t bytes = 0;

  void push(Block block) {
    lists[block.size_class].push_back(block.data);
    bytes += size_of_class(block.size_class);
  }
  bool has(int size_class) const { return !lists[size_class].empty(); }
  Block pop(int size_class) {
    std::byte* data = lists[size_class].back();
    lists[size_class].pop_back();
    bytes -= size_of_class(size_class);
    return {data, size_class};
  }
};

std::byte* allocate_from_system(std::size_t bytes, [[maybe_unused]] std::size_t used_bytes) {
  const std::size_t alignment = bytes >= 4 * huge_page ? huge_page : cache_line;
  void* data = std::aligned_alloc(alignment, bytes);  // Each class is a multiple of its alignment.
#ifdef PAIRGRAD_LINUX
  // A huge page that is only partly used would still be resident whole.
  if (data && alignment == huge_page) madvise(data, used_bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  return static_cast<std::byte*>(data);
}

class SharedPool {
 public:
  Block take(std::size_t used_bytes) {
    const int size_class = class_of_size(used_bytes);
    const std::lock_guard lock(mutex_);
    // A large request accepts up to twice its size, so that inputs of varying length share blocks.
    const int slack = size_of_class(size_class) > mebibyte ? classes_per_doubling : 0;
    for (int fit = size_class; fit <= std::min(size_class + slack, class_count - 1); ++fit) {
      if (free_.has(fit)) return free_.pop(fit);
    }
    const std::size_t bytes = size_of_class(size_class);
    Block block{nullptr, size_class};
    for (const bool last_try : {false, true}) {
      if (last_try) give_back();
      if (has_room_for(bytes, used_bytes) && (block.data = allocate_from_system(bytes, used_bytes))) break;
      if (last_try) refuse(used_bytes);
    }
    held_ += bytes;
    peak_in_use_ = std::max(peak_in_use_, held_ - free_.bytes);
    shrink_to(peak_in_use_ + peak_in_use_ / 2);
    return block;
  }

  void give(Block block) {
    const std::lock_guard lock(mutex_);
    free_.push(block);
    if (!reuse_blocks) shrink_to(0);
  }

  void release() {
    const std::lock_guard lock(mutex_);
    give_back();
    peak_in_use_ = held_;
  }

  std::mutex& mutex() { return mutex_; }

  std::size_t held() {
    const std::lock_guard lock(mutex_);
    return held_;
  }

 private:
  // The system may promise more than it has, and kill the process when the promise is called in.
  bool has_room_for(std::size_t bytes, std::size_t used_bytes) {
    constexpr Index margin = 16 * mebibyte;
    if (kernels::address_space_left() < static_cast<Index>(bytes) + margin) return false;
    unchecked_ += bytes;
    if (unchecked_ < margin) return true;
    unchecked_ = 0;
    // A block is not resident until it is written, and may be a fifth larger than what it holds.
    const Index in_use = std::max(kernels::resident_memory(), static_cast<Index>((held_ - free_.bytes) / 5 * 4));
    if (in_use + static_cast<Index>(used_bytes) + 2 * margin <= available_memory()) return true;
    unchecked_ = margin;
    return false;
  }

  void give_back() {
    shrink_to(0);
#ifdef M_TRIM_THRESHOLD  // Only in glibc's malloc.h
    malloc_trim(0);
#endif
  }

  [[noreturn]] void refuse(std::size_t bytes) const {
    const auto in_mebibytes = [](auto count) { return static_cast<double>(count) / mebibyte; };
    fail(
        "out of memory: {:.3f} MiB more are needed beside the {:.0f} MiB that tensors hold, and this process may use "
        "{:.0f} MiB in all; lower the length, the batch size or the channels, use recompute, or lower lean_above_bytes",
        in_mebibytes(bytes), in_mebibytes(held_), in_mebibytes(available_memory()));
  }

  void shrink_to(std::size_t bound) {
    for (int size_class = class_count - 1; size_class >= 0 && held_ > bound; --size_class) {
      while (held_ > bound && free_.has(size_class)) {
        std::free(free_.pop(size_class).data);
        held_ -= size_of_class(size_class);
      }
    }
  }

  std::mutex mutex_;
  FreeLists free_;
  std::size_t held_ = 0;
  std::size_t peak_in_use_ = 0;
  std::size_t unchecked_ = 0;  // Taken from the system since its limits were last read
};

SharedPool& shared_pool() {
  static SharedPool& pool = *new SharedPool;  // Never destroyed: static tensors may be freed after it would be.
  // Another thread may hold the lock at a fork, and would never release it in the child.
  const auto unlock = [] { pool.mutex().unlock(); };
  [[maybe_unused]] static const int on_fork = pthread_atfork([] { pool.mutex().lock(); }, unlock, unlock);
  return pool;
}

// A thread gets back the small blocks that it freed last, which are still in its core's cache.
thread_local bool thread_has_ended = false;
struct ThreadCache : FreeLists {
  static std::size_t capacity() { return std::min(4 * mebibyte, 8 * mebibyte / threads()); }
  static constexpr std::size_t largest_block = mebibyte;

  void flush() {
    for (int size_class = 0; size_class < class_count; ++size_class) {
      while (has(size_class)) shared_pool().give(pop(size_class));
    }
  }
  ~ThreadCache() {
    flush();
    thread_has_ended = true;
  }
};
thread_local ThreadCache thread_cache;

void recycle(Block block) {
  const std::size_t bytes = size_of_class(block.size_class);
  if (reuse_blocks && !thread_has_ended && bytes <= ThreadCache::largest_block &&
      thread_cache.bytes + bytes <= ThreadCache::capacity()) {
    thread_cache.push(block);
  } else {
    shared_pool().give(block);
  }
}

}  // namespace

void release_cached_memory() {
  thread_cache.flush();
  shared_pool().release();
}

std::size_t held_memory() { return shared_pool().held(); }

std::shared_ptr<std::byte> kernels::allocate(std::size_t bytes) {
  const int size_class = class_of_size(bytes);
  const bool cached = !thread_has_ended && thread_cache.has(size_class);
  const Block block = cached ? thread_cache.pop(size_class) : shared_pool().take(bytes);
  return {block.data, [block](std::byte*) { recycle(block); }};
}

}  // namespace pairgrad
