#pragma once

// Conversions to and from xtensor. pairgrad.hpp leaves this header out, because xtensor is slow to compile.
#include "autodiff/operation.hpp"
#include "kernels/xtensor_headers.hpp"

namespace pairgrad {

/// A read-only xtensor view of `x`, without a copy. T is `x`'s element type. The view keeps the memory alive.
template <class T>
auto view_as_xtensor(const Tensor& x) {
  static_assert(std::is_same_v<T, Stored<T>>, "a tensor's integers are std::int64_t");
  require(x.dtype() == dtype_of<T>, "view_as_xtensor: the tensor is {}, not {}; use cast or to_xtensor", x.dtype(),
          dtype_of<T>);
  const kernels::Array& array = x.read();
  std::vector<std::size_t> shape(array.shape.begin(), array.shape.end());
  std::vector<std::ptrdiff_t> strides;
  std::size_t span = x.size() > 0 ? 1 : 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    strides.push_back(array.shape[axis] == 1 ? 0 : array.strides[axis]);  // xtensor broadcasts by zero strides.
    if (span > 0) span += (array.shape[axis] - 1) * array.strides[axis];
  }
  auto memory =
      xt::adapt_smart_ptr(static_cast<const T*>(array.data<T>()), std::vector{span}, std::shared_ptr(array.memory));
  return xt::strided_view(std::move(memory), std::move(shape), std::move(strides), 0, xt::layout_type::dynamic);
}

/// A copy of `x` with elements of type T.
template <class T>
xt::xarray<T> to_xtensor(const Tensor& x) {
  return view_as_xtensor<Stored<T>>(kernels::contiguous(kernels::cast(x.read(), dtype_of<T>)));
}

/// A copy of an xtensor array or expression.
template <class Expression>
Tensor from_xtensor(const xt::xexpression<Expression>& expression) {
  using T = std::remove_cv_t<typename Expression::value_type>;
  const Expression& values = expression.derived_cast();
  const kernels::Array result = kernels::empty({values.shape().begin(), values.shape().end()}, dtype_of<T>);
  std::copy_n(values.template cbegin<xt::layout_type::row_major>(), result.size(), result.data<Stored<T>>());
  return result;
}

namespace detail {

/// Whether a lazy expression refers to the part of the stack, below `frame`, that a call has given up.
template <class Expression>
bool dangles(const Expression& expression, std::uintptr_t frame) {
  if (frame - reinterpret_cast<std::uintptr_t>(&expression) - 1 < 32768) return true;
  if constexpr (requires { expression.arguments(); }) {
    return std::apply([&](const auto&... each) { return (dangles(each, frame) || ...); }, expression.arguments());
  } else if constexpr (requires { expression.expression(); }) {
    return dangles(expression.expression(), frame);
  }
  return false;
}

template <class Function, class... Views>
[[gnu::noinline]] auto call_noting_frame(std::uintptr_t& frame, const Function& function, const Views&... views) {
  frame = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  return function(views...);
}

}  // namespace detail

/// Evaluates `expression(first, others...)` on xtensor views, in the widest float type among the tensors. This is for
/// writing the forward and backward of a new operation: a gradient that reaches the result itself throws.
template <class Expression, class... Others>
Tensor evaluate(const Expression& expression, const Tensor& first, const Others&... others) {
  const DType dtype = std::max({DType::float32, first.dtype(), others.dtype()...});
  Tensor result = with_float_type(dtype, [&]<class T>() {
    const auto view = [&](const Tensor& x) { return view_as_xtensor<T>(kernels::contiguous(kernels::cast(x, dtype))); };
    const auto on_views = [&](const auto&... views) {
      std::uintptr_t frame = 0;
      const auto lazy = detail::call_noting_frame(frame, expression, views...);
      require(!detail::dangles(lazy, frame),
              "evaluate: the expression refers to a local variable, which is gone before xtensor reads it; write one "
              "expression, or give the intermediate result an evaluate of its own");
      return from_xtensor(lazy);
    };
    return Tensor(kernels::cast(on_views(view(first), view(others)...), dtype));
  });
  return record("evaluate", std::move(result), {first, others...}, [](const Tensor& /*grad*/, InputGradients& /*to*/) {
    fail("evaluate has no gradient; give it one with record or elementwise, or pass its result through stop_gradient");
  });
}

}  // namespace pairgrad
