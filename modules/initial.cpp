#include "initial.hpp"

#include <cmath>

#include "../framework/ops.hpp"

namespace pairgrad {

Parameter initial_weights(const Shape& in, const Shape& out, Init init, Rng& rng) {
  const Shape shape = in + out;
  const auto fan_in = static_cast<double>(in.elements());
  if (init == Init::zero) return Parameter(zeros(shape));
  if (init == Init::glorot) {
    return Parameter((2 * rand(shape, rng) - 1) * std::sqrt(6 / (fan_in + static_cast<double>(out.elements()))));
  }
  constexpr double truncated_deviation = 0.87962566103423978;
  std::vector<float> values(shape.elements());
  for (float& value : values) {
    do {
      value = static_cast<float>(rng.normal());
    } while (std::abs(value) > 2);
  }
  return Parameter(tensor(values, shape) * (std::sqrt((init == Init::relu ? 2 : 1) / fan_in) / truncated_deviation));
}

Index positive(std::string_view module, std::string_view option, Index size) {
  require(size > 0, "{}: {} must be positive, but is {}", module, option, size);
  return size;
}

}  // namespace pairgrad
