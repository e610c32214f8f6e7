#pragma once

#include <pairgrad/pairgrad.hpp>

// Any input must give a result or a pairgrad::Error. Each function returns whether its input was accepted.
namespace fuzz {

namespace pg = pairgrad;

inline bool arrays(std::string_view bytes) {
  try {
    for (const auto& [name, x] : pg::parse_arrays(bytes, {.most_bytes = 1 << 20}).tensors) x.to_vector();
    return true;
  } catch (const pg::Error&) {
    return false;
  }
}

/// The text is an equation, and then each operand's shape as a ';' and a digit for each axis: "ij,j;23;3".
inline bool einsum(std::string_view text) {
  const std::string_view equation = text.substr(0, text.find(';'));
  std::vector<pg::Shape> shapes;
  for (const unsigned char c : text.substr(equation.size(), 14)) {
    if (c == ';') shapes.emplace_back();
    if (c != ';' && shapes.back().rank() < 6) shapes.back().push_back(c % 4);
  }
  try {
    pg::Tape tape;
    std::vector<pg::Tensor> operands(shapes.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) operands[i] = tape.watch(pg::ones(shapes[i]));
    tape.backward(pg::sum(pg::einsum(equation, operands)));
    return true;
  } catch (const pg::Error&) {
    return false;
  }
}

}  // namespace fuzz
