#pragma once

#include <array>
#include <functional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "../autodiff/tensor.hpp"

// A function given to grad, recompute or gradcheck returns a tensor, or a pair, tuple, array or vector of them.
namespace pairgrad::detail {

/// Such a function, with its tensors in lists.
using ListFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// The plain type for such a result or argument: a Parameter counts as a Tensor, and references as values.
template <class T>
struct Listed {
  using Type = std::conditional_t<std::is_convertible_v<T, Tensor>, Tensor, T>;
};
template <class... Ts>
struct Listed<std::tuple<Ts...>> {
  using Type = std::tuple<typename Listed<std::decay_t<Ts>>::Type...>;
};
template <class T>
using ListType = typename Listed<std::decay_t<T>>::Type;

/// Whether `F` takes the tensors of the tuple, pair or array `List` as separate arguments.
template <class F, class List>
constexpr bool takes_one_by_one = [] {
  if constexpr (requires { std::tuple_size<List>::value; }) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return std::is_invocable_v<F, const std::tuple_element_t<I, List>&...>;
    }
    (std::make_index_sequence<std::tuple_size_v<List>>{});
  } else {
    return false;
  }
}();

template <class Result>
std::vector<Tensor> to_list(Result result) {  // NOLINT(performance-unnecessary-value-param): most kinds are moved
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
