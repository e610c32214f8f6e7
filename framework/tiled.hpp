#pragma once

#include "pairgrad/framework/context.hpp"
#include "pairgrad/framework/tensor_list.hpp"

namespace pairgrad {

namespace detail {
std::vector<Tensor> tiled(const TileFunction& function, std::vector<Tensor> inputs, int kept_axes);
}

/// The same result as `function(inputs...)`, computed on cache-sized runs of rows, across threads.
///
/// Each input [leading..., last] is cut into tiles [rows, last]; `tiled<2>` keeps the last two axes whole. All inputs
/// have the same leading axes, and any but the first may be undefined. `function` treats each row alone, and returns a
/// tensor [rows, ...] or a tuple of them, which come back as [leading..., ...]. What it captures is shared whole and
/// gets the summed gradient. It is called from several threads at once, and is not stored.
template <int KeptAxes = 1, class Function, class... Inputs>
auto tiled(const Function& function, const Inputs&... inputs) {
  static_assert(KeptAxes >= 0 && sizeof...(Inputs) > 0, "tiled needs an input to cut into tiles");
  using Result = std::decay_t<decltype(function(static_cast<const Tensor&>(inputs)...))>;
  const auto on_list = [&](const std::vector<Tensor>& tiles) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) { return detail::to_list(function(tiles[I]...)); }
    (std::index_sequence_for<Inputs...>{});
  };
  return detail::from_list<Result>(detail::tiled(on_list, {Tensor(inputs)...}, KeptAxes));
}

/// Changes how `tiled` cuts its work on this thread while it lives: `TilingScope scope({.rows = 7})`.
class TilingScope {
 public:
  explicit TilingScope(Tiling tiling) : tiling_(context().tiling, tiling) {
    require(tiling.rows >= 0, "TilingScope: a tile cannot have {} rows", tiling.rows);
  }

 private:
  Override<Tiling> tiling_;
};

}  // namespace pairgrad
