#include "map.hpp"

#include <cmath>
#include <forward_list>
#include <utility>

namespace pairgrad::kernels {
namespace {

// Whether its elements are scattered along the axis on which `out` is densest.
bool is_scattered(const Array& x, const Array& out) {
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (out.strides[axis] == 1 && x.shape[axis] != 1 && x.strides[axis] > 1) return true;
  }
  return false;
}

template <class T>
void require_int64(const Matrix<T>& x) {
  for (Index i = 0; i < x.rows; ++i) {
    const T* row = x.row(i);
    int misfits = 0;
    for (Index j = 0; j < x.columns; ++j) misfits |= !(std::abs(row[j * x.column_stride]) < T(0x1p63));
    if (misfits == 0) continue;
    for (Index j = 0; j < x.columns; ++j) {
      const T value = row[j * x.column_stride];
      require(std::abs(value) < T(0x1p63), "cast: {} does not fit in int64", value);
    }
  }
}

// One operand is bool and the others are not. It is converted in pieces that stay in the first-level cache.
void map_converting(Formula formula, std::span<const Array*> arrays, std::size_t odd, const Block& block) {
  constexpr Index piece = 2048;
  const DType dtype = arrays.back()->dtype;
  alignas(64) std::array<std::byte, piece * sizeof(double)> scratch;
  const Index columns = std::min(piece, block.columns);
  for (Index row = 0; row < block.rows; row += piece / columns) {
    for (Index column = 0; column < block.columns; column += columns) {
      Block part{std::min(piece / columns, block.rows - row), std::min(columns, block.columns - column),
                 block.operands};
      for (std::size_t k = 0; k < arrays.size(); ++k) {
        Block::Operand& x = part.operands[k];
        x.data += (row * x.row_stride + column * x.column_stride) * size_of(arrays[k]->dtype);
      }
      const Block::Operand wide{scratch.data(), columns, 1};
      const Block::Operand narrow = std::exchange(part.operands[odd], wide);
      if (odd != 0) chosen_set().convert(dtype, DType::boolean, {part.rows, part.columns, {wide, narrow}});
      chosen_set().map(formula, dtype, part);
      if (odd == 0) chosen_set().convert(DType::boolean, dtype, {part.rows, part.columns, {narrow, wide}});
    }
  }
}

}  // namespace

void map_arrays(Formula formula, std::span<const Array*> arrays) {
  const Array& out = *arrays[0];
  std::forward_list<Array> copies;
  const DType dtype = arrays.back()->dtype;
  for (const Array*& x : arrays.subspan(1)) {
    if (x->dtype != dtype && x->size() < out.size()) x = &copies.emplace_front(cast(*x, dtype));
    if (!is_scattered(*x, out)) continue;
    copies.push_front(empty_in_order(x->shape, x->dtype, x->shape == out.shape ? memory_order(out) : Axes{}));
    copy(*x, copies.front());
    x = &copies.front();
  }
  const std::size_t odd = out.dtype != dtype ? 0 : arrays[1]->dtype != dtype ? 1 : arrays.size();
  if (odd < arrays.size())
    return for_each_block(arrays, [&](const Block& block) { map_converting(formula, arrays, odd, block); });
  for_each_block(arrays, [formula, dtype](const Block& block) { chosen_set().map(formula, dtype, block); });
}

void copy(const Array& from, const Array& to) {
  for_each_block(std::array{&to, &from}, [&](const Block& block) {
    if (to.dtype == DType::int64 && is_float(from.dtype)) {
      with_float_type(from.dtype, [&]<class T>() { require_int64(block.matrix<T>(1)); });
    }
    chosen_set().convert(to.dtype, from.dtype, block);
  });
}

}  // namespace pairgrad::kernels
