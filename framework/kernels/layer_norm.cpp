#include "layer_norm.hpp"

#include <cmath>
#include <vector>

#include "../runtime/threads.hpp"
#include "reduce.hpp"
#include "routines.hpp"

namespace pairgrad::kernels {
namespace {

// A row whose squares overflow is normalised again at a smaller scale, which changes nothing but its gradient.
// Its inverse deviation is negated, to tell.
template <class T>
constexpr T shrinkage = sizeof(T) == 4 ? 0x1p-80 : 0x1p-560;

template <class T>
std::vector<T> shrunk(const T* row, Index c) {
  std::vector<T> values(row, row + c);
  for (T& value : values) value *= shrinkage<T>;
  return values;
}

template <class T>
bool overflowed(const Moments<T>& moments) {
  return !(moments.inverse_deviation > 0);
}

template <class T>
void normalize_safely(const T* x, const T* scale, const T* offset, T epsilon, Index rows, Index c, T* out,
                      Moments<T>* moments) {
  routines<T>().normalize(x, scale, offset, epsilon, rows, c, out, moments);
  for (Index i = 0; i < rows; ++i) {
    if (!overflowed(moments[i])) continue;
    routines<T>().normalize(shrunk(x + i * c, c).data(), scale, offset, T(0), 1, c, out + i * c, moments + i);
    moments[i].inverse_deviation *= -1;
  }
}

template <class T>
void normalize_backward_safely(const T* grad, const T* x, const T* scale, const Moments<T>* moments, Index rows,
                               Index c, const T* start, T* d_x, T* d_scale, T* d_offset) {
  for (Index i = 0; i < rows; ++i) {
    const Index run = std::find_if(moments + i, moments + rows, overflowed<T>) - moments - i;
    routines<T>().normalize_backward(grad + i * c, x + i * c, scale, moments + i, run, c,
                                     start ? start + i * c : nullptr, d_x + i * c, d_scale, d_offset);
    if ((i += run) == rows) break;
    const Moments<T> small{moments[i].mean, -moments[i].inverse_deviation};
    std::vector<T> row(c);
    routines<T>().normalize_backward(grad + i * c, shrunk(x + i * c, c).data(), scale, &small, 1, c, nullptr,
                                     row.data(), d_scale, d_offset);
    for (Index j = 0; j < c; ++j) d_x[i * c + j] = row[j] * shrinkage<T> + (start ? start[i * c + j] : 0);
  }
}

}  // namespace

Array layer_norm(const Array& x, const Array& scale, const Array& offset, double epsilon, const Array& out) {
  const Index c = x.shape[-1];
  const Index rows = x.size() / c;
  Array moments = empty({rows, 2}, x.dtype);
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(rows, rows_per_task(rows, c), [&](Index first, Index end) {
      normalize_safely(x.data<T>() + first * c, scale.data<T>(), offset.data<T>(), static_cast<T>(epsilon), end - first,
                       c, out.data<T>() + first * c, moments.data<Moments<T>>() + first);
    });
  });
  return moments;
}

LayerNormGradients layer_norm_backward(const Array& grad, const Array& x, const Array& scale, const Array& moments,
                                       const Array& start, const Array& d_x) {
  const Index c = x.shape[-1];
  const Index rows = x.size() / c;
  const Index piece = std::max<Index>(16, rows_per_task(rows, c));
  const Array d_scale = zeros({divide_up(rows, piece), c}, x.dtype);
  const Array d_offset = zeros(d_scale.shape, x.dtype);
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(rows, piece, [&](Index first, Index end) {
      normalize_backward_safely(grad.data<T>() + first * c, x.data<T>() + first * c, scale.data<T>(),
                                moments.data<Moments<T>>() + first, end - first, c,
                                start.defined() ? start.data<T>() + first * c : nullptr, d_x.data<T>() + first * c,
                                d_scale.data<T>() + first / piece * c, d_offset.data<T>() + first / piece * c);
    });
  });
  return {sum_to(d_scale, {c}), sum_to(d_offset, {c})};
}

std::array<Array, 3> layer_norm_second(const Array& h, const Array& grad, const Array& x, const Array& scale,
                                       const Array& moments) {
  const Index c = x.shape[-1];
  const Index rows = x.size() / c;
  const Index piece = std::max<Index>(16, rows_per_task(rows, c));
  const Array d_grad = empty(x.shape, x.dtype);
  const Array d_x = empty(x.shape, x.dtype);
  const Array d_scale = zeros({divide_up(rows, piece), c}, x.dtype);
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(rows, piece, [&](Index first, Index end) {
      const auto of = [&](const Array& all) { return all.data<T>() + first * c; };
      routines<T>().normalize_second(of(h), of(grad), of(x), scale.data<T>(), moments.data<Moments<T>>() + first,
                                     end - first, c, of(d_grad), of(d_x), d_scale.data<T>() + first / piece * c);
    });
  });
  return {d_grad, d_x, sum_to(d_scale, {c})};
}

}  // namespace pairgrad::kernels
