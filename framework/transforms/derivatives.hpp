#pragma once

#include "tensor_list.hpp"

// Derivatives as functions of a function. Their results are ordinary tensors, which a loss may use and which may be
// differentiated again, to any order.
//
// `f` is a module or any callable. `x` is a tensor, or several: in braces, or as an array, pair, tuple or vector. `f`
// takes several one by one or as that list, and their derivatives come back in the same kind of list. Only `x` varies:
// what `f` captures is held fixed, even if that is `x` itself.
namespace pairgrad {
namespace detail {

using Tensors = std::vector<Tensor>;

Tensors grad(const ListFunction& f, const Tensors& x);
/// Each gives the results of `f`, and then the derivatives.
std::pair<Tensors, Tensors> value_and_grad(const ListFunction& f, const Tensors& x);
std::pair<Tensors, Tensors> vjp(const ListFunction& f, const Tensors& x, const Tensors& cotangents);
std::pair<Tensors, Tensors> jvp(const ListFunction& f, const Tensors& x, const Tensors& tangents);
/// For each result, its derivatives by each of `x`.
std::vector<Tensors> jacobian(const ListFunction& f, const Tensors& x);
std::vector<Tensors> hessian(const ListFunction& f, const Tensors& x);

/// A function and its argument, as the functions above take them.
template <class F, class Given>
struct Application {
  using X = ListType<Given>;

  static auto call(F& f, const Tensors& list) {
    const X x = from_list<X>(list);
    if constexpr (takes_one_by_one<F&, X>) {
      return std::apply(f, x);
    } else if constexpr (std::is_invocable_v<F&, const X&>) {
      return f(x);
    } else {
      return f(list);
    }
  }
  using Result = ListType<decltype(call(std::declval<F&>(), {}))>;

  static ListFunction on_lists(F& f) {
    return [&f](const Tensors& list) { return to_list<Result>(call(f, list)); };
  }
};

}  // namespace detail

/// `f(x)`, which has one element, and its gradient.
template <class F, class X>
auto value_and_grad(F&& f, const X& x) {
  using On = detail::Application<F, X>;
  auto [value, gradients] = detail::value_and_grad(On::on_lists(f), detail::to_list(x));
  return std::pair{value[0], detail::from_list<typename On::X>(std::move(gradients))};
}

/// The gradient of `f`, whose result has one element, at `x`.
template <class F, class X>
auto grad(F&& f, const X& x) {
  using On = detail::Application<F, X>;
  return detail::from_list<typename On::X>(detail::grad(On::on_lists(f), detail::to_list(x)));
}

/// Reverse mode: `f(x)`, and the gradient of `sum(f(x) * cotangent)`.
template <class F, class X>
auto vjp(F&& f, const X& x, const typename detail::Application<F, X>::Result& cotangent) {
  using On = detail::Application<F, X>;
  auto [value, gradients] = detail::vjp(On::on_lists(f), detail::to_list(x), detail::to_list(cotangent));
  return std::pair{detail::from_list<typename On::Result>(std::move(value)),
                   detail::from_list<typename On::X>(std::move(gradients))};
}

/// Forward mode: `f(x)`, and how fast it changes as `x` moves along `tangent`.
template <class F, class X>
auto jvp(F&& f, const X& x, const detail::ListType<X>& tangent) {
  using On = detail::Application<F, X>;
  auto [value, slopes] = detail::jvp(On::on_lists(f), detail::to_list(x), detail::to_list(tangent));
  return std::pair{detail::from_list<typename On::Result>(std::move(value)),
                   detail::from_list<typename On::Result>(std::move(slopes))};
}

/// The derivative of each element of `f(x)`, which is one tensor, by each element of `x`: [f(x)..., x...].
/// It takes one backward pass for each element of `f(x)`.
template <class F, class X>
auto jacobian(F&& f, const X& x) {
  using On = detail::Application<F, X>;
  static_assert(std::is_same_v<typename On::Result, Tensor>, "jacobian takes a function that returns one tensor");
  return detail::from_list<typename On::X>(detail::jacobian(On::on_lists(f), detail::to_list(x))[0]);
}

/// The second derivatives of `f`, whose result has one element: [x..., x...]. For several tensors, the block of the
/// i-th and the j-th is `hessian(f, x)[i][j]`.
template <class F, class X>
auto hessian(F&& f, const X& x) {
  using On = detail::Application<F, X>;
  auto blocks = detail::hessian(On::on_lists(f), detail::to_list(x));
  if constexpr (std::is_same_v<typename On::X, Tensor>) {
    return Tensor(blocks[0][0]);
  } else {
    return blocks;
  }
}

// The same, for tensors in braces, which deduce no type by themselves.
template <class F, std::size_t N>
auto value_and_grad(F&& f, const Tensor (&x)[N]) {
  return value_and_grad(f, std::to_array(x));
}
template <class F, std::size_t N>
auto grad(F&& f, const Tensor (&x)[N]) {
  return grad(f, std::to_array(x));
}
template <class F, std::size_t N>
auto vjp(F&& f, const Tensor (&x)[N], const typename detail::Application<F, std::array<Tensor, N>>::Result& cotangent) {
  return vjp(f, std::to_array(x), cotangent);
}
template <class F, std::size_t N>
auto jvp(F&& f, const Tensor (&x)[N], const Tensor (&tangent)[N]) {
  return jvp(f, std::to_array(x), std::to_array(tangent));
}
template <class F, std::size_t N>
auto jacobian(F&& f, const Tensor (&x)[N]) {
  return jacobian(f, std::to_array(x));
}
template <class F, std::size_t N>
auto hessian(F&& f, const Tensor (&x)[N]) {
  return hessian(f, std::to_array(x));
}

}  // namespace pairgrad
