#include "indexing.hpp"

#include <span>

#include "../runtime/threads.hpp"
#include "reduce.hpp"

namespace pairgrad::kernels {

void check_indices(std::string_view operation, const Array& indices, Index count) {
  require(indices.dtype == DType::int64, "{}: indices are {}, but must be int64; convert them with cast", operation,
          indices.dtype);
  const Array dense = contiguous(indices);
  for (const Index index : std::span(dense.data<Index>(), dense.size())) {
    require(index >= 0 && index < count, "{}: index {} is outside [0, {})", operation, index, count);
  }
}

Array gather(const Array& x, const Array& indices) {
  const Index n = indices.size();
  const Index count = x.shape[1];
  const Index inner = x.shape[2];
  Array out = empty({x.shape[0], n, inner}, x.dtype);
  with_type(x.dtype, [&]<class T>() {
    parallel_pieces(x.shape[0] * n, rows_per_task(x.shape[0] * n, inner), [&](Index first, Index end) {
      for (Index i = first; i < end; ++i) {
        const Index source = i / n * count + indices.data<Index>()[i % n];
        std::copy_n(x.data<T>() + source * inner, inner, out.data<T>() + i * inner);
      }
    });
  });
  return out;
}

Array scatter_add(const Array& values, const Array& indices, Index count) {
  const Index n = indices.size();
  const Index inner = values.shape[2];
  // One index may come very often, and a long float32 sum loses digits.
  // A small table gets a partial sum for each run of indices, while a large one is shared out by its rows.
  const bool is_small = 4 * count <= n / (2 * free_threads());
  const Index tasks = free_threads() == 1 || values.size() < 65536 ? 1 : divide_up(2 * free_threads(), values.shape[0]);
  const Array out = zeros({is_small ? tasks : 1, values.shape[0], count, inner},
                          is_float(values.dtype) ? DType::float64 : DType::int64);
  with_type(values.dtype, [&]<class T>() {
    using Sum = std::conditional_t<std::is_floating_point_v<T>, double, Index>;
    parallel_pieces(values.shape[0] * tasks, rows_per_task(n * inner / tasks), [&](Index first_task, Index end) {
      for (Index number = first_task; number < end; ++number) {
        const Index outer = number / tasks;
        const Index task = number % tasks;
        const auto share = [&](Index total, bool is_cut) {
          return is_cut ? std::pair{total * task / tasks, total * (task + 1) / tasks} : std::pair{Index{0}, total};
        };
        const auto [first, last] = share(n, is_small);
        const auto [lowest, highest] = share(count, !is_small);
        Sum* table = out.data<Sum>() + ((is_small ? task : 0) * values.shape[0] + outer) * count * inner;
        for (Index i = first; i < last; ++i) {
          const Index row = indices.data<Index>()[i];
          if (row < lowest || row >= highest) continue;
          const T* from = values.data<T>() + (outer * n + i) * inner;
          for (Index j = 0; j < inner; ++j) table[row * inner + j] += from[j];
        }
      }
    });
  });
  return cast(reshape(sum(out, {0}), out.shape.from(1)), values.dtype);
}

}  // namespace pairgrad::kernels
