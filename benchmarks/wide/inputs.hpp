// The cells' inputs. inputs.py makes the same values.
#pragma once

#include <cstdint>
#include <functional>
#include <pairgrad/pairgrad.hpp>
#include <vector>

namespace wide {

namespace pg = pairgrad;
using pg::DType;
using pg::Index;
using pg::Shape;
using pg::Tensor;

// Uniform in [0, 1), by the same formula as in inputs.py.
inline double noise(Index position, std::uint32_t seed) {
  std::uint32_t h = (static_cast<std::uint32_t>(position) + seed * 1000003U) * 2654435761U;
  h = (h ^ h >> 15) * 2246822519U;
  return ((h ^ h >> 13) >> 8) * 0x1p-24;
}

inline Tensor uniform(const Shape& shape, std::uint32_t seed, double low, double high, DType dtype) {
  std::vector<double> values(shape.elements());
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = low + (high - low) * noise(i, seed);
  return pg::compute(pg::cast(pg::tensor(values, shape), dtype));
}

struct Input {
  std::function<Tensor(std::uint32_t seed)> make;
  bool has_gradient = false;
};

inline Input fixed(const Shape& shape, double low = -2, double high = 2, DType dtype = DType::float32) {
  return {[=](std::uint32_t seed) { return uniform(shape, seed, low, high, dtype); }};
}
inline Input real(const Shape& shape, DType dtype = DType::float32) { return {fixed(shape, -2, 2, dtype).make, true}; }
inline Input positive(const Shape& shape) { return {fixed(shape, 0.5, 1.5).make, true}; }
inline Input indices(const Shape& shape, Index count) {
  return fixed(shape, 0, static_cast<double>(count), DType::int64);
}
inline Input flags(const Shape& shape) {
  return {[=](std::uint32_t seed) { return pg::compute(uniform(shape, seed, 0, 1, DType::float32) < 0.75); }};
}
// Ones, but for the last `padding` positions of each of the last `axes` axes.
inline Input padded(const Shape& shape, int axes, Index padding, DType dtype = DType::float32) {
  return {[=](std::uint32_t) {
    const Tensor present = pg::cast(pg::arange(shape[-1]) < shape[-1] - padding, dtype);
    return pg::compute(
        pg::contiguous(pg::broadcast_to(axes == 1 ? present : pg::unsqueeze(present, 1) * present, shape)));
  }};
}

}  // namespace wide
