#include "simd.hpp"

namespace pairgrad::kernels::PAIRGRAD_SET {
namespace {

template <class T>
[[gnu::flatten]] bool descend(const Descent& step, Index count, const T* gradient, const std::array<T*, 3>& old,
                              const std::array<T*, 3>& next) {
  using V = Vec<T>;
  const auto of = [](double number) { return V(static_cast<T>(number)); };
  const V rate = of(step.rate), decay = of(step.decay), epsilon = of(step.epsilon);
  const V beta1 = of(step.beta1), rest1 = of(1 - step.beta1), beta2 = of(step.beta2), rest2 = of(1 - step.beta2);
  const V shrinkage = of(1 - step.rate * step.decay), correction = of(step.square_correction);
  const V corrected_rate = of(step.rate * step.mean_correction);
  const std::array from = old;  // Copies that the stores cannot alias
  const std::array to = next;
  V poison(0);  // Zero times anything that is not finite is NaN.
  for_each_vector<T>(count, [&](Index i, auto part) {
    const auto store = [&](int which, V x) {
      part.store(to[which] + i, x);
      poison = xsimd::fma(part.pad(x, 0), V(0), poison);
      return x;
    };
    const V g = part.load(gradient + i);
    const V value = part.load(from[0] + i);
    if (from[2]) {
      const V mean = store(1, beta1 * part.load(from[1] + i) + rest1 * g);
      const V square = store(2, beta2 * part.load(from[2] + i) + rest2 * g * g);
      store(0, shrinkage * value - corrected_rate * mean / (square_root(square) * correction + epsilon));
    } else {
      store(0, value - rate * store(1, beta1 * part.load(from[1] + i) + (g + decay * value)));
    }
  });
  return first_lane(sum_of_lanes(poison)) == 0;
}

}  // namespace

void add_updates(InstructionSet& set) {
  for_both_types(set, []<class T>(Routines<T>& routines) { routines.descend = descend<T>; });
}

}  // namespace pairgrad::kernels::PAIRGRAD_SET
