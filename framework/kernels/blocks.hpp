#pragma once

#include <functional>
#include <span>

#include "array.hpp"

namespace pairgrad::kernels {

/// The same rectangle of several arrays: the unit of work of copies and element-wise kernels.
struct Block {
  static constexpr int max_operands = 5;
  struct Operand {
    std::byte* data;
    Index row_stride;
    Index column_stride;
  };

  Index rows;
  Index columns;
  std::array<Operand, max_operands> operands;

  template <class T>
  Matrix<T> matrix(std::size_t i) const {
    return {reinterpret_cast<T*>(operands[i].data), rows, columns, operands[i].row_stride, operands[i].column_stride};
  }
};

/// Covers arrays[0] with blocks, in parallel if it is large. The other arrays broadcast to its shape.
/// A block's columns run along the axis on which arrays[0] is densest.
void for_each_block(std::span<const Array* const> arrays, const std::function<void(const Block&)>& visit,
                    bool in_parallel = true);

}  // namespace pairgrad::kernels
