#pragma once

#include <functional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "../autodiff/tensor.hpp"

// A function given to tiled, recompute or gradcheck returns a tensor, or a pair, tuple, array or vector of them.
namespace pairgrad::detail {

/// Such a function, with its tensors in lists.
using ListFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

template <class Result>
std::vector<Tensor> to_list(Result result) {
  if constexpr (std::is_same_v<Result, std::vector<Tensor>>) {
    return result;
  } else if constexpr (std::is_convertible_v<Result, Tensor>) {
    return {std::move(result)};
  } else {
    return std::apply([](auto&... tensors) { return std::vector<Tensor>{std::move(tensors)...}; }, result);
  }
}

template <class Result>
auto from_list(std::vector<Tensor> list) {
  if constexpr (std::is_same_v<Result, std::vector<Tensor>>) {
    return list;
  } else if constexpr (std::is_convertible_v<Result, Tensor>) {
    return Tensor(std::move(list[0]));
  } else {
    return [&]<std::size_t... I>(std::index_sequence<I...>) { return Result{std::move(list[I])...}; }
    (std::make_index_sequence<std::tuple_size_v<Result>>{});
  }
}

}  // namespace pairgrad::detail
