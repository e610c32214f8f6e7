#pragma once

#include "array.hpp"

namespace pairgrad::kernels {

/// Memory that a thread will use soon. Its matrix products, which leave the memory idle, fetch that as they go.
struct Lookahead {
  /// `rows` runs of `bytes`, `stride` apart. They are only ever prefetched, so they may be freed meanwhile.
  struct Range {
    std::uintptr_t start;
    Index bytes;
    Index rows;
    Index stride;
  };

  std::array<Range, 8> ranges{};
  int first = 0;
  int end = 0;
  std::uintptr_t next = 0;  ///< Within the first range's first row

  bool is_empty() const { return first == end; }
  void clear() { first = end = 0; }
  /// Passes over what is too large for the cache or too scattered.
  void add(const Array& x);
  void add(const Range& range);
};

Lookahead& lookahead();

}  // namespace pairgrad::kernels
