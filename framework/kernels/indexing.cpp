#include "pairgrad/framework/kernels/indexing.hpp"

#include <span>

#include "pairgrad/framework/kernels/threads.hpp"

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
    parallel_pieces(x.shape[0] * n, rows_per_task(inner), [&](Index first, Index end) {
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
  const Array out = zeros({values.shape[0], count, inner}, DType::float64);
  with_float_type(values.dtype, [&]<class T>() {
    parallel_pieces(values.shape[0], rows_per_task(n * inner), [&](Index first, Index end) {
      for (Index i = first * n; i < end * n; ++i) {
        const T* from = values.data<T>() + i * inner;
        double* to = out.data<double>() + (i / n * count + indices.data<Index>()[i % n]) * inner;
        for (Index j = 0; j < inner; ++j) to[j] += from[j];
      }
    });
  });
  return cast(out, values.dtype);
}

}  // namespace pairgrad::kernels
