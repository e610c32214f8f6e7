#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "../base/shape.hpp"

namespace pairgrad {

/// An einsum equation, checked against its operands' shapes. Each axis has one label: its letter, or, under an
/// ellipsis, a character below 'A'.
struct EinsumEquation {
  std::vector<std::string> operands;
  std::string output;
  std::map<char, Index> sizes;  ///< After broadcasting

  /// Throws an error that points at the fault.
  EinsumEquation(std::string_view text, const std::vector<Shape>& shapes);
};

}  // namespace pairgrad
