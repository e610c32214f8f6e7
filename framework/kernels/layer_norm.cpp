#include "pairgrad/framework/kernels/layer_norm.hpp"

#include <cmath>
#include <vector>

#include "pairgrad/framework/kernels/reduce.hpp"
#include "pairgrad/framework/kernels/simd.hpp"
#include "pairgrad/framework/kernels/threads.hpp"

namespace pairgrad::kernels {
namespace {

// The mean is that of the row less its first value, which keeps the digits that a large common part would swallow.
template <class T>
struct Moments {
  T mean;
  T inverse_deviation;  // Negated for a row that was shrunk
};

// Each pass covers several rows, so that one row's sum across lanes overlaps the next row's work.
template <class T>
[[gnu::flatten]] void normalize(const T* x, const T* scale, const T* offset, T epsilon, Index rows, Index c, T* out,
                                Moments<T>* moments) {
  using V = Vec<T>;
  const T share = T(1) / static_cast<T>(c);
  for (Index i = 0; i < rows; ++i) {
    const T* row = x + i * c;
    V total(0);
    for_each_vector<T>(c, [&](Index j, auto part) { total += part.pad(part.load(row + j) - V(row[0]), 0); });
    moments[i].mean = first_lane(sum_of_lanes(total)) * share;
  }
  for (Index i = 0; i < rows; ++i) {
    const T* row = x + i * c;
    V squares(0);
    for_each_vector<T>(c, [&](Index j, auto part) {
      const V centred = part.pad(part.load(row + j) - V(row[0]) - V(moments[i].mean), 0);
      squares = xsimd::fma(centred, centred, squares);
    });
    moments[i].inverse_deviation = 1 / std::sqrt(first_lane(sum_of_lanes(squares)) * share + epsilon);
  }
  for (Index i = 0; i < rows; ++i) {
    const T* row = x + i * c;
    const V origin(row[0]);
    const V mean(moments[i].mean);
    const V inverse(moments[i].inverse_deviation);
    for_each_vector<T>(c, [&](Index j, auto part) {
      const V unit = (part.load(row + j) - origin - mean) * inverse;
      part.store(out + i * c + j, xsimd::fma(unit, part.load(scale + j), part.load(offset + j)));
    });
  }
}

template <class T>
[[gnu::flatten]] void normalize_backward(const T* grad, const T* x, const T* scale, const Moments<T>* moments,
                                         Index rows, Index c, T* d_x, T* d_scale, T* d_offset) {
  using V = Vec<T>;
  const V share(T(1) / static_cast<T>(c));
  for (Index i = 0; i < rows; ++i, grad += c, x += c, d_x += c) {
    const V origin(x[0]);
    const V mean(moments[i].mean);
    const V inverse(moments[i].inverse_deviation);
    const auto unit = [&](Index j, auto part) { return part.pad((part.load(x + j) - origin - mean) * inverse, 0); };
    V total(0);
    V along_unit(0);
    for_each_vector<T>(c, [&](Index j, auto part) {
      const V g = part.load(grad + j);
      const V u = unit(j, part);
      const V scaled = g * part.load(scale + j);
      part.store(d_x + j, scaled);  // Fused into the subtraction below, it would not cancel with its own mean.
      total += scaled;
      along_unit = xsimd::fma(scaled, u, along_unit);
      part.store(d_scale + j, xsimd::fma(g, u, part.load(d_scale + j)));
      part.store(d_offset + j, g + part.load(d_offset + j));
    });
    total = sum_of_lanes(total) * share;
    along_unit = sum_of_lanes(along_unit) * share;
    for_each_vector<T>(c, [&](Index j, auto part) {
      part.store(d_x + j, (part.load(d_x + j) - xsimd::fma(unit(j, part), along_unit, total)) * inverse);
    });
  }
}

// A row whose squares overflow is normalised again at a smaller scale, which changes nothing but its gradient.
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
  normalize(x, scale, offset, epsilon, rows, c, out, moments);
  for (Index i = 0; i < rows; ++i) {
    if (!overflowed(moments[i])) continue;
    normalize(shrunk(x + i * c, c).data(), scale, offset, T(0), 1, c, out + i * c, moments + i);
    moments[i].inverse_deviation *= -1;
  }
}

template <class T>
void normalize_backward_safely(const T* grad, const T* x, const T* scale, const Moments<T>* moments, Index rows,
                               Index c, T* d_x, T* d_scale, T* d_offset) {
  for (Index i = 0; i < rows; ++i) {
    const Index run = std::find_if(moments + i, moments + rows, overflowed<T>) - moments - i;
    normalize_backward(grad + i * c, x + i * c, scale, moments + i, run, c, d_x + i * c, d_scale, d_offset);
    if ((i += run) == rows) break;
    const Moments<T> small{moments[i].mean, -moments[i].inverse_deviation};
    normalize_backward(grad + i * c, shrunk(x + i * c, c).data(), scale, &small, 1, c, d_x + i * c, d_scale, d_offset);
    std::copy_n(shrunk(d_x + i * c, c).data(), c, d_x + i * c);
  }
}

}  // namespace

Array layer_norm(const Array& x, const Array& scale, const Array& offset, double epsilon, const Array& out) {
  const Index c = x.shape[-1];
  const Index rows = x.size() / c;
  Array moments = empty({rows, 2}, x.dtype);
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(rows, rows_per_task(c), [&](Index first, Index end) {
      constexpr Index together = 16;
      for (Index i = first; i < end; i += together) {
        normalize_safely(x.data<T>() + i * c, scale.data<T>(), offset.data<T>(), static_cast<T>(epsilon),
                         std::min(together, end - i), c, out.data<T>() + i * c, moments.data<Moments<T>>() + i);
      }
    });
  });
  return moments;
}

LayerNormGradients layer_norm_backward(const Array& grad, const Array& x, const Array& scale, const Array& moments) {
  const Index c = x.shape[-1];
  const Index rows = x.size() / c;
  const Index piece = std::max<Index>(16, rows_per_task(c));
  const Array d_x = empty(x.shape, x.dtype);
  const Array d_scale = zeros({divide_up(rows, piece), c}, x.dtype);
  const Array d_offset = zeros(d_scale.shape, x.dtype);
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(rows, piece, [&](Index first, Index end) {
      normalize_backward_safely(grad.data<T>() + first * c, x.data<T>() + first * c, scale.data<T>(),
                                moments.data<Moments<T>>() + first, end - first, c, d_x.data<T>() + first * c,
                                d_scale.data<T>() + first / piece * c, d_offset.data<T>() + first / piece * c);
    });
  });
  return {d_x, sum_to(d_scale, {c}), sum_to(d_offset, {c})};
}

}  // namespace pairgrad::kernels
