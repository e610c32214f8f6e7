#pragma once

#include "../autodiff/operation.hpp"
#include "../kernels/map.hpp"

// What the definitions of the built-in operations share.
namespace pairgrad::detail {

/// formula(first, others...) as the result of a call, in the type of the last.
template <class... Others>
kernels::Array map_result(Call& call, kernels::Formula formula, const kernels::Array& first, const Others&... others) {
  const DType dtype = std::array{first.dtype, others.dtype...}.back();
  kernels::Array out = call.into.defined() ? std::move(call.into) : kernels::empty(call.shape, dtype);
  kernels::map_into(out, formula, first, others...);
  return out;
}

/// "abc", for a rank of 3.
inline std::string letters(int rank) { return std::string("abcdefghijklmnopqrstuvwxyz", rank); }

/// A letter for each axis, with a capital for the one that tiles must not cut.
inline std::string letters_keeping_whole(int axis, int rank) { return letters(rank).replace(axis, 1, "A"); }

/// The axes of an operation that keeps every axis in its place, but needs one of them whole.
inline std::string whole_along(int axis, int rank) {
  const std::string term = letters_keeping_whole(axis, rank);
  return term + "->" + term;
}

/// Gives back `gradients` so that differentiating them throws, where otherwise a term would silently be missing. They
/// were computed from `inputs` by the rule of the operation `name`, and `why` ends the message.
inline void forbid_higher_order(std::string_view name, const char* why, std::span<Tensor> gradients,
                                std::span<const Tensor> inputs) {
  record_many(name, gradients, inputs, [why](std::span<Tensor> /*grads*/, InputGradients& to) {
    fail("{} has no second derivative{}", to.operation(), why);
  });
}

}  // namespace pairgrad::detail
