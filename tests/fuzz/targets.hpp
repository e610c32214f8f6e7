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
template <class Apply>
bool with_operands(std::string_view text, const Apply& apply) {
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
    tape.backward(pg::sum(apply(equation, operands)));
    return true;
  } catch (const pg::Error&) {
    return false;
  }
}

inline bool einsum(std::string_view text) {
  return with_operands(text, [](std::string_view equation, const auto& x) { return pg::einsum(equation, x); });
}

/// Likewise. The axis named h, if there is one, has size 2.
inline bool rearrange(std::string_view text) {
  return with_operands(text, [](std::string_view pattern, const auto& x) {
    pg::require(!x.empty(), "there is no operand");
    pg::Tensor y =
        pattern.find('h') == pattern.npos ? pg::rearrange(x[0], pattern) : pg::rearrange(x[0], pattern, {{"h", 2}});
    if (y.size() != x[0].size()) throw std::logic_error("rearrange has changed the number of elements");
    return y;
  });
}

}  // namespace fuzz
