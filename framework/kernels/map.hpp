#pragma once

#include "routines.hpp"

namespace pairgrad::kernels {

/// arrays[0] = formula(the others), which have its type and broadcast to its shape. It has an axis of stride 1, and is
/// row-major if an input needs broadcasting. Either it or the first input may be bool where the others are not.
void map_arrays(Formula formula, std::span<const Array*> arrays);

template <class... Inputs>
void map_into(const Array& out, Formula formula, const Inputs&... inputs) {
  std::array<const Array*, sizeof...(Inputs) + 1> arrays{&out, &static_cast<const Array&>(inputs)...};
  map_arrays(formula, arrays);
}

/// The same into a new array, with the shape that the inputs broadcast to.
template <class... Inputs>
Array map(Formula formula, const Array& first, const Inputs&... others) {
  Shape shape = first.shape;
  ((shape = broadcast_shapes("map", shape, static_cast<const Array&>(others).shape)), ...);
  Array out = empty(shape, first.dtype);
  map_into(out, formula, first, others...);
  return out;
}

/// The same, written over `first`, which has the result's shape, if nothing else holds it.
template <class... Others>
Array map_over(Formula formula, Array first, const Others&... others) {
  if (!is_writable(first)) return map(formula, first, others...);
  map_into(first, formula, first, others...);
  return first;
}

/// formula(a, b), for one that is symmetric. Writes over either if it is writable.
Array accumulate(Array a, Array b, Formula formula);

}  // namespace pairgrad::kernels
