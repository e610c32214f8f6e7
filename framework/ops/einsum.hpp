#pragma once

#include <string_view>
#include <vector>

#include "../autodiff/tensor.hpp"

namespace pairgrad {

/// NumPy's einsum, run as batched matrix products: `einsum("ikc,jkc->ijc", a, b)`. Operands have one float type.
/// Of three or more, the pair with the smallest product is contracted first.
Tensor einsum(std::string_view equation, std::vector<Tensor> operands);

template <std::convertible_to<Tensor>... Operands>
Tensor einsum(std::string_view equation, const Operands&... operands) {
  return einsum(equation, std::vector<Tensor>{Tensor(operands)...});
}

}  // namespace pairgrad
