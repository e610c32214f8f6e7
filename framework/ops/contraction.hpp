#pragma once

#include <string>

#include "../autodiff/tensor.hpp"

namespace pairgrad::detail {

/// The characters of `labels` that are, or are not, in `other`.
std::string also_in(std::string labels, const std::string& other);
std::string not_in(std::string labels, const std::string& other);
/// Where each of `some` is in `labels`.
Axes axes_of(const std::string& some, const std::string& labels);

/// One step of einsum, as a batched matrix product. No term repeats a label, each label is in at least two of the three
/// terms, and nothing broadcasts.
Tensor contraction(const Tensor& a, const std::string& of_a, const Tensor& b, const std::string& of_b,
                   const std::string& of_result);

}  // namespace pairgrad::detail
