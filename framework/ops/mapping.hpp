#pragma once

#include "pairgrad/framework/kernels/map.hpp"
#include "pairgrad/framework/operation.hpp"

// What the element-wise operations share. It needs xsimd, so only their sources include it.
namespace pairgrad::detail {

/// f(first, others...) as the result of a call.
template <bool Integers = false, class F, class... Others>
kernels::Array map_result(const Call& call, const F& f, const kernels::Array& first, const Others&... others) {
  kernels::Array out = call.into.defined() ? call.into : kernels::empty(call.shape, first.dtype);
  kernels::map_into<Integers>(out, f, first, others...);
  return out;
}

/// f(grad, others...), written over `grad` if nothing else holds it.
template <class F, class... Others>
kernels::Array map_over(const F& f, kernels::Array grad, const Others&... others) {
  kernels::Array out = kernels::is_writable(grad) ? grad : kernels::empty(grad.shape, grad.dtype);
  kernels::map_into(out, f, grad, others...);
  return out;
}

}  // namespace pairgrad::detail
