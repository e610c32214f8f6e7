#pragma once

#include <vector>

#include "../autodiff/record.hpp"

namespace pairgrad {

using Elements = std::span<const Tensor>;

/// Makes an operation in which each result depends only on the same element of each input, so that it can join the
/// tiles of the operations around it. The inputs are first broadcast to one shape and given one float type.
///
/// `forward(x)` and `rule(grad, x, inputs)` get any part of the inputs as `x[0]`, `x[1]`... They run later, on several
/// threads and perhaps more than once, so they capture by value. `inputs` is as for `record`.
Tensor elementwise(std::string_view name, std::vector<Tensor> inputs, std::function<Tensor(Elements x)> forward,
                   std::function<void(const Tensor& grad, Elements x, InputGradients& inputs)> rule);

}  // namespace pairgrad
