#pragma once

#include "../autodiff/context.hpp"
#include "../transforms/tensor_list.hpp"

namespace pairgrad {

namespace detail {
std::vector<Tensor> tiled(const ListFunction& function, std::vector<Tensor> inputs, int kept_axes);
}

/// Calls a function that must treat each row alone, and throws, naming the operation, if it mixes rows.
///
/// Each input [leading..., last] is passed as [rows, last]; `tiled<2>` keeps the last two axes. All inputs have the
/// same leading axes, and any but the first may be undefined. `function` is called once, and returns a tensor
/// [rows, ...] or a tuple of them, which come back as [leading..., ...].
template <int KeptAxes = 1, class Function, class... Inputs>
auto tiled(const Function& function, const Inputs&... inputs) {
  static_assert(KeptAxes >= 0 && sizeof...(Inputs) > 0, "tiled needs an input to take rows from");
  using Result = std::decay_t<decltype(function(static_cast<const Tensor&>(inputs)...))>;
  const auto on_list = [&](const std::vector<Tensor>& rows) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) { return detail::to_list(function(rows[I]...)); }
    (std::index_sequence_for<Inputs...>{});
  };
  return detail::from_list<Result>(detail::tiled(on_list, {Tensor(inputs)...}, KeptAxes));
}

}  // namespace pairgrad
