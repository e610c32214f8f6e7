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

// With u the normalised row and r its inverse deviation, the gradient of x is N(p), where p = grad * scale and
// N(v) = r (v - mean(v) - u mean(v u)). N is symmetric, so p gets N(h), and x gets what N owes to u and r.
template <class T>
[[gnu::flatten]] void normalize_second(const T* h, const T* grad, const T* x, const T* scale, const Moments<T>* moments,
                                       Index rows, Index c, T* d_grad, T* d_x, T* d_scale) {
  using V = Vec<T>;
  const V share(T(1) / static_cast<T>(c));
  for (Index i = 0, at = 0; i < rows; ++i, at += c) {
    const V r(c > 1 && moments[i].inverse_deviation > 0 ? moments[i].inverse_deviation : T(0));
    const auto unit = [&](Index j, auto part) {
      return part.pad((part.load(x + at + j) - V(x[at]) - V(moments[i].mean)) * r, 0);
    };
    V means[4] = {V(0), V(0), V(0), V(0)};  // Of h, p, h u and p u
    V of_hp(0);
    for_each_vector<T>(c, [&](Index j, auto part) {
      const V own = part.load(h + at + j);
      const V p = part.load(grad + at + j) * part.load(scale + j);
      means[0] += own;
      means[1] += p;
      means[2] = xsimd::fma(own, unit(j, part), means[2]);
      means[3] = xsimd::fma(p, unit(j, part), means[3]);
      of_hp = xsimd::fma(own, p, of_hp);
    });
    sum_each<4>(means, [&](V sums) { return sums * share; });
    const V along_unit = r * (sum_of_lanes(of_hp) * share - means[0] * means[1] - means[2] * means[3]);
    for_each_vector<T>(c, [&](Index j, auto part) {
      const V u = unit(j, part);
      const V g = part.load(grad + at + j);
      const V n_h = r * (part.load(h + at + j) - means[0] - u * means[2]);
      const V n_p = r * (g * part.load(scale + j) - means[1] - u * means[3]);
      part.store(d_scale + j, xsimd::fma(n_h, g, part.load(d_scale + j)));
      part.store(d_grad + at + j, n_h * part.load(scale + j));
      part.store(d_x + at + j, -r * (along_unit * u + means[3] * n_h + means[2] * n_p));
    });
  }
}

}  // namespace

void add_layer_norm(InstructionSet& set) {
  for_both_types(set, []<class T>(Routines<T>& routines) {
    routines.normalize = normalize<T>;
    routines.normalize_backward = normalize_backward<T>;
    routines.normalize_second = normalize_second<T>;
  });
}

}  // namespace pairgrad::kernels::PAIRGRAD_SET
