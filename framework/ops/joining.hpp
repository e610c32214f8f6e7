#pragma once

#include <vector>

#include "reductions.hpp"

namespace pairgrad {

/// Joins tensors that agree on every other axis. Types promote.
Tensor concatenate(const std::vector<Tensor>& parts, Axis axis = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& parts, Axis axis = 0);
/// Views with the given sizes along an axis, which they must fill.
std::vector<Tensor> split(const Tensor& x, const std::vector<Index>& sizes, Axis axis = 0);
/// `count` views of equal size.
std::vector<Tensor> chunk(const Tensor& x, Count count, Axis axis = 0);
/// A view of each position along an axis, which is dropped. It undoes `stack`.
std::vector<Tensor> unbind(const Tensor& x, Axis axis = 0);
/// Moves the elements along each axis by its shift, and those that leave at one end come in at the other. With no
/// axis, it rolls them in row-major order.
Tensor roll(const Tensor& x, const Over& shifts, const Over& axes = {});
/// Lengthens an axis at both ends.
Tensor pad(const Tensor& x, Axis axis, Count before, Count after, double value = 0);

struct Padded {
  Tensor values;  ///< [B, positions..., rest...]
  Tensor mask;    ///< bool [B, positions...], 0 at the padding
};

/// Stacks tensors whose first `axes` axes, the positions, differ in size: 1 for sequences, and 2 for pairs.
Padded pad_batch(const std::vector<Tensor>& items, Count axes = 1, double value = 0);

}  // namespace pairgrad
