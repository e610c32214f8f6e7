#include "noise.hpp"

#include "../runtime/threads.hpp"

namespace pairgrad::kernels {

Array dropout_factors(const Array& rows, const Array& columns, std::uint64_t seed, double rate, DType dtype) {
  const Array starts = contiguous(rows);
  const Array steps = contiguous(columns);
  const Index count = steps.size();
  const auto threshold = static_cast<std::uint64_t>(rate * 0x1p64);
  Array out = empty(broadcast_shapes("dropout", rows.shape, columns.shape), dtype);
  with_float_type(dtype, [&]<class T>() {
    parallel_pieces(starts.size(), rows_per_task(starts.size(), count),
                    [&, kept = T(1 / (1 - rate))](Index first, Index end) {
                      for (Index i = first; i < end; ++i) {
                        const Index start = starts.data<Index>()[i];
                        const Index* step = steps.data<Index>();
                        T* row = out.data<T>() + i * count;
                        for (Index j = 0; j < count; ++j)
                          row[j] = random_bits(seed, start + step[j]) < threshold ? T(0) : kept;
                      }
                    });
  });
  return out;
}

}  // namespace pairgrad::kernels
