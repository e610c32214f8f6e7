#pragma once

#include "pairgrad/framework/kernels/array.hpp"

namespace pairgrad::kernels {

/// Dropout's factors at the positions rows [..., 1] + columns [n]. Each depends on the seed and its position alone.
Array dropout_factors(const Array& rows, const Array& columns, std::uint64_t seed, double rate, DType dtype);

}  // namespace pairgrad::kernels
