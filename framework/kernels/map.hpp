#pragma once

#include <functional>

#include "pairgrad/framework/kernels/blocks.hpp"
#include "pairgrad/framework/kernels/math.hpp"

namespace pairgrad::kernels {

/// `x`, or a copy of it if its elements are scattered along the axis on which `out` is densest.
inline const Array& dense_like(const Array& out, const Array& x, Array& spare) {
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (out.strides[axis] != 1 || x.shape[axis] == 1 || x.strides[axis] <= 1) continue;
    spare = x.shape == out.shape ? empty_in_order_of(out, x.shape) : empty(x.shape, x.dtype);
    copy(x, spare);
    return spare;
  }
  return x;
}

template <class T, class F, std::size_t... Input>
[[gnu::flatten]] void map_block(const Block& block, const F& f, std::index_sequence<Input...> /*inputs*/) {
  const Matrix<T> out = block.matrix<T>(0);
  const std::array in{block.matrix<T>(Input + 1)...};
  for (Index i = 0; i < out.rows; ++i) {
    T* to = out.row(i);
    const std::array from{in[Input].row(i)...};
    if constexpr (std::is_integral_v<T>) {
      for (Index j = 0; j < out.columns; ++j) to[j] = f(from[Input][j * in[Input].column_stride]...);
    } else {
      const std::array repeated{Vec<T>(*from[Input])...};
      for_each_vector<T>(out.columns, [&](Index j, auto part) {
        part.store(to + j, f(in[Input].column_stride == 0 ? repeated[Input] : part.load(from[Input] + j)...));
      });
    }
  }
}

/// out = f(inputs...), where `f` takes and returns vectors. The inputs have out's type and broadcast to its shape.
/// `out` has an axis of stride 1, and is row-major if an input needs broadcasting. With `Integers`, int64 is allowed
/// too, and `f` then gets plain numbers.
template <bool Integers = false, class F, class... Inputs>
void map_into(const Array& out, const F& f, const Inputs&... inputs) {
  constexpr auto numbers = std::index_sequence_for<Inputs...>{};
  std::array<Array, sizeof...(Inputs)> spares;
  std::size_t next = 0;
  const std::array<const Array*, sizeof...(Inputs) + 1> arrays{&out, &dense_like(out, inputs, spares[next++])...};
  for_each_block(arrays, [&](const Block& block) {
    if constexpr (Integers) {
      if (out.dtype == DType::int64) return map_block<std::int64_t>(block, f, numbers);
    }
    with_float_type(out.dtype, [&]<class T>() { map_block<T>(block, f, numbers); });
  });
}

/// The same into a new array, with the shape that the inputs broadcast to.
template <bool Integers = false, class F, class... Inputs>
Array map(const F& f, const Array& first, const Inputs&... others) {
  Shape shape = first.shape;
  ((shape = broadcast_shapes("map", shape, static_cast<const Array&>(others).shape)), ...);
  Array out = empty(shape, first.dtype);
  map_into<Integers>(out, f, first, others...);
  return out;
}

}  // namespace pairgrad::kernels
