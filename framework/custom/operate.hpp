#pragma once

#include <vector>

#include "../autodiff/operation.hpp"

// Operations of your own. They are described as the built-in ones are, but here the description is tested, since a
// false one would give wrong numbers only at the sizes at which tensors are cut into tiles.
namespace pairgrad {

/// Runs the operation on `inputs`, and notes it on the open tape.
///
/// With `tiling.axes` it joins the tiles of the operations around it. Its functions then run later, on several threads
/// and perhaps more than once. What a lambda has captured might have changed by then, so if one of them has captures,
/// the operation runs whole, at its call. Give it its numbers as inputs instead.
Tensor operate(Operation operation, std::vector<Tensor> inputs);

using Elements = std::span<const Tensor>;

/// The short form of an operation in which each result depends only on the same element of each input. The inputs are
/// first broadcast to one shape and given one float type. `forward(x)` and `rule(grad, x, inputs)` get any part of them
/// as `x[0]`, `x[1]`... The rule may compute in any way, and so serves for first derivatives only.
Tensor elementwise(std::string_view name, std::vector<Tensor> inputs, Function<Tensor(Elements x)> forward,
                   Function<void(const Tensor& grad, Elements x, InputGradients& inputs)> rule);

}  // namespace pairgrad
