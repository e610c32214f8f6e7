#pragma once

#include "../autodiff/operation.hpp"
#include "../kernels/map.hpp"

namespace pairgrad::detail {

/// formula(first, others...) as the result of a call.
template <class... Others>
kernels::Array map_result(Call& call, kernels::Formula formula, const kernels::Array& first, const Others&... others) {
  kernels::Array out = call.into.defined() ? std::move(call.into) : kernels::empty(call.shape, first.dtype);
  kernels::map_into(out, formula, first, others...);
  return out;
}

}  // namespace pairgrad::detail
