#include "simd.hpp"

namespace pairgrad::kernels::PAIRGRAD_SET {
namespace {

// The order of the sums is the same for every instruction set.
template <class T>
[[gnu::flatten]] double sum_of_squares(const T* in, Index count) {
  constexpr Index width = 16;
  const auto square = [](double value) { return value * value; };
  std::array<double, width> sums{};
  Index i = 0;
  for (; i + width <= count; i += width) {
    __builtin_prefetch(in + i + 2048);  // One stream alone leaves the memory idle part of the time.
    for (Index k = 0; k < width; ++k) sums[k] += square(in[i + k]);
  }
  for (; i < count; ++i) sums[0] += square(in[i]);
  double total = 0;
  for (const double sum : sums) total += sum;
  return total;
}

template <class T>
[[gnu::flatten]] double descend(const Descent& step, Index count, const T* gradient, const std::array<T*, 3>& old,
                                const std::array<T*, 3>& next) {
  using V = Vec<T>;
  const auto of = [](double number) { return V(static_cast<T>(number)); };
  const V rate = of(step.rate), decay = of(step.decay), epsilon = of(step.epsilon), scale = of(step.scale);
  const V beta1 = of(step.beta1), rest1 = of(1 - step.beta1), beta2 = of(step.beta2), rest2 = of(1 - step.beta2);
  const V shrinkage = of(1 - step.rate * step.decay), correction = of(step.square_correction);
  const V corrected_rate = of(step.rate * step.mean_correction);
  const std::array from = old;  // Copies that the stores cannot alias
  const std::array to = next;
  V largest(0);
  V poison(0);  // Zero times anything that is not finite is NaN.
  for_each_vector<T>(count, [&](Index i, auto part) {
    const auto store = [&](int which, V x) {
      part.store(to[which] + i, x);
      largest = xsimd::max(largest, xsimd::abs(part.pad(x, 0)));
      poison = xsimd::fma(part.pad(x, 0), V(0), poison);
      return x;
    };
    const V g = scale * part.load(gradient + i);
    const V value = part.load(from[0] + i);
    if (from[2]) {
      const V mean = store(1, beta1 * part.load(from[1] + i) + rest1 * g);
      const V square = store(2, beta2 * part.load(from[2] + i) + rest2 * g * g);
      store(0, shrinkage * value - corrected_rate * mean / (square_root(square) * correction + epsilon));
    } else {
      store(0, value - rate * store(1, beta1 * part.load(from[1] + i) + (g + decay * value)));
    }
  });
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return first_lane(sum_of_lanes(poison)) == 0 ? first_lane(max_of_lanes(largest)) : infinity;
}

template <class T>
[[gnu::flatten]] void move_towards(const T* target, T share, Index count, const T* old, T* next) {
  for_each_vector<T>(count, [&](Index i, auto part) {
    const Vec<T> from = part.load(old + i), to = part.load(target + i);
    part.store(next + i, xsimd::select(xsimd::isfinite(from), from - Vec<T>(share) * (from - to), to));
  });
}

}  // namespace

void add_updates(InstructionSet& set) {
  for_both_types(set, []<class T>(Routines<T>& routines) {
    routines.sum_of_squares = sum_of_squares<T>;
    routines.descend = descend<T>;
    routines.move_towards = move_towards<T>;
  });
}

}  // namespace pairgrad::kernels::PAIRGRAD_SET
