#pragma once

#include <mutex>

#include "array.hpp"

namespace pairgrad::kernels {

/// `x` [..., rows, columns], or a copy of it if neither rows nor columns are dense in memory.
Array as_matrices(const Array& x);

/// out = a [..., m, k] b [..., k, n] + start, in parallel. All have the same leading axes. `out` and `start`, which
/// may be omitted, be one row or be `out`, have dense rows.
void matmul_into(const Array& out, const Array& a, const Array& b, const Array& start = {});

/// For many products with the same small matrix `b`, which is rearranged once, on first use.
class PackedFactor {
 public:
  /// As `matmul_into`, without leading axes.
  void multiply_into(const Array& out, const Array& a, const Array& b, const Array& start);

 private:
  std::once_flag is_packed_;
  Array panels_;
};

}  // namespace pairgrad::kernels
