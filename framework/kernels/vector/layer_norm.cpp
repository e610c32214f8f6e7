#include <cmath>

#include "simd.hpp"

namespace pairgrad::kernels::PAIRGRAD_SET {
namespace {

// Rows go four at a time, which share the loads of the scale and whose sums across lanes overlap.
constexpr int together = 4;

template <class T, int Rows>
[[gnu::always_inline]] inline void normalize_rows(const T* x, const T* scale, const T* offset, T epsilon, Index c,
                                                  T* out, Moments<T>* moments) {
  using V = Vec<T>;
  const V share(T(1) / static_cast<T>(c));
  V origin[Rows], mean[Rows], inverse[Rows];
  unrolled<Rows>([&](auto i) {
    origin[i] = V(x[i * c]);
    mean[i] = inverse[i] = V(0);
  });
  for_each_vector<T>(c, [&](Index j, auto part) {
    unrolled<Rows>([&](auto i) { mean[i] += part.pad(part.load(x + i * c + j) - origin[i], 0); });
  });
  sum_each<Rows>(mean, [&](V totals) { return totals * share; });
  const auto centred = [&](int i, Index j, auto part) {
    return part.pad(part.load(x + i * c + j) - origin[i] - mean[i], 0);
  };
  for_each_vector<T>(c, [&](Index j, auto part) {
    unrolled<Rows>([&](auto i) { inverse[i] = xsimd::fma(centred(i, j, part), centred(i, j, part), inverse[i]); });
  });
  sum_each<Rows>(inverse, [&](V squares) { return V(1) / square_root(xsimd::fma(squares, share, V(epsilon))); });
  for_each_vector<T>(c, [&](Index j, auto part) {
    const V factor = part.load(scale + j);
    const V shift = part.load(offset + j);
    unrolled<Rows>(
        [&](auto i) { part.store(out + i * c + j, xsimd::fma(centred(i, j, part) * inverse[i], factor, shift)); });
  });
  unrolled<Rows>([&](auto i) { moments[i] = {first_lane(mean[i]), first_lane(inverse[i])}; });
}

template <class T>
[[gnu::flatten]] void normalize(const T* x, const T* scale, const T* offset, T epsilon, Index rows, Index c, T* out,
                                Moments<T>* moments) {
  Index i = 0;
  for (; i + together <= rows; i += together)
    normalize_rows<T, together>(x + i * c, scale, offset, epsilon, c, out + i * c, moments + i);
  for (; i < rows; ++i) normalize_rows<T, 1>(x + i * c, scale, offset, epsilon, c, out + i * c, moments + i);
}

template <class T, int Rows>
[[gnu::always_inline]] inline void normalize_rows_backward(const T* grad, const T* x, const T* scale,
                                                           const Moments<T>* moments, Index c, const T* start, T* d_x,
                                                           T* d_scale, T* d_offset) {
  using V = Vec<T>;
  const V share(T(1) / static_cast<T>(c));
  const auto unit = [&](int i, Index j, auto part) {
    return part.pad((part.load(x + i * c + j) - V(x[i * c]) - V(moments[i].mean)) * V(moments[i].inverse_deviation), 0);
  };
  V total[Rows], along_unit[Rows];
  unrolled<Rows>([&](auto i) { total[i] = along_unit[i] = V(0); });
  for_each_vector<T>(c, [&](Index j, auto part) {
    V of_scale = part.load(d_scale + j);
    V of_offset = part.load(d_offset + j);
    unrolled<Rows>([&](auto i) {
      const V g = part.load(grad + i * c + j);
      const V product = g * unit(i, j, part);
      total[i] = xsimd::fma(g, part.load(scale + j), total[i]);
      along_unit[i] = xsimd::fma(product, part.load(scale + j), along_unit[i]);
      of_scale += product;
      of_offset += g;
    });
    part.store(d_scale + j, of_scale);
    part.store(d_offset + j, of_offset);
  });
  sum_each<Rows>(total, [&](V sums) { return sums * share; });
  sum_each<Rows>(along_unit, [&](V sums) { return sums * share; });
  const V varies(c > 1 ? 1 : 0);  // A lone channel's result is constant, whatever the rounding.
  for_each_vector<T>(c, [&](Index j, auto part) {
    unrolled<Rows>([&](auto i) {
      const V own =
          part.load(grad + i * c + j) * part.load(scale + j) - xsimd::fma(unit(i, j, part), along_unit[i], total[i]);
      part.store(d_x + i * c + j, xsimd::fma(own, V(moments[i].inverse_deviation) * varies,
                                             start ? part.load(start + i * c + j) : V(0)));
    });
  });
}

template <class T>
[[gnu::flatten]] void normalize_backward(const T* grad, const T* x, const T* scale, const Moments<T>* moments,
                                         Index rows, Index c, const T* start, T* d_x, T* d_scale, T* d_offset) {
  const auto from = [&]<int Rows>(Index i, std::integral_constant<int, Rows> /*count*/) {
    normalize_rows_backward<T, Rows>(grad + i * c, x + i * c, scale, moments + i, c, start ? start + i * c : nullptr,
                                     d_x + i * c, d_scale, d_offset);
  };
  Index i = 0;
  for (; i + together <= rows; i += together) from(i, std::integral_constant<int, together>{});
  for (; i < rows; ++i) from(i, std::integral_constant<int, 1>{});
}

}  // namespace

void add_layer_norm(InstructionSet& set) {
  for_both_types(set, []<class T>(Routines<T>& routines) {
    routines.normalize = normalize<T>;
    routines.normalize_backward = normalize_backward<T>;
  });
}

}  // namespace pairgrad::kernels::PAIRGRAD_SET
