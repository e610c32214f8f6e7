#pragma once

#include <map>

#include "arguments.hpp"

namespace pairgrad {

/// Splits, reorders and merges axes, in the notation of einops: `rearrange(x, "b n (h d) -> b h n d", {{"h", 4}})`.
///
/// Both sides name the same axes. Those in brackets are one axis of the tensor, in row-major order, and `sizes` must
/// give all but one of those that are split. `1` or `()` is an axis of size 1, and `...` is all the others.
/// The result is a view wherever `reshape` would give one.
Tensor rearrange(const Input& x, std::string_view pattern, const std::map<std::string_view, Count>& sizes = {});

}  // namespace pairgrad
