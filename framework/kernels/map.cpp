#include "map.hpp"

#include <forward_list>

namespace pairgrad::kernels {
namespace {

// Whether its elements are scattered along the axis on which `out` is densest.
bool is_scattered(const Array& x, const Array& out) {
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (out.strides[axis] == 1 && x.shape[axis] != 1 && x.strides[axis] > 1) return true;
  }
  return false;
}

}  // namespace

void map_arrays(Formula formula, std::span<const Array*> arrays) {
  const Array& out = *arrays[0];
  std::forward_list<Array> copies;
  for (const Array*& x : arrays.subspan(1)) {
    if (!is_scattered(*x, out)) continue;
    copies.push_front(x->shape == out.shape ? empty_in_order_of(out, x->shape) : empty(x->shape, x->dtype));
    copy(*x, copies.front());
    x = &copies.front();
  }
  for_each_block(arrays, [formula, dtype = out.dtype](const Block& block) { chosen_set().map(formula, dtype, block); });
}

}  // namespace pairgrad::kernels
