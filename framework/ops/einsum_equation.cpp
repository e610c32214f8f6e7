#include "einsum_equation.hpp"

#include <optional>

namespace pairgrad {
namespace {

constexpr char ellipsis = '.';
constexpr char last_broadcast_label = '@';

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

std::string broadcast_labels(Index count) {
  std::string labels;
  for (Index i = count - 1; i >= 0; --i) labels += static_cast<char>(last_broadcast_label - i);
  return labels;
}

// The terms as written, with one '.' for an ellipsis.
struct Terms {
  std::vector<std::string> operands{""};
  std::optional<std::string> output;

  explicit Terms(std::string_view text) {
    for (std::size_t at = 0; at < text.size(); ++at) {
      const auto expect = [&](bool holds, std::string_view fault) {
        require(holds, "einsum: {}\n  {}\n  {:>{}}", fault, text, '^', at + 1);
      };
      std::string& term = output ? *output : operands.back();
      const char c = text[at];
      if (c == ',') {
        expect(!output, "the output cannot have a comma");
        operands.emplace_back();
      } else if (c == '-' || c == '>') {
        expect(text.substr(at, 2) == "->", "an arrow is written ->");
        expect(!output, "there is a second arrow");
        output.emplace();
        ++at;
      } else if (c == ellipsis) {
        expect(text.substr(at, 3) == "...", "an ellipsis has three dots");
        expect(term.find(ellipsis) == std::string::npos, "a term has a second ellipsis");
        term += ellipsis;
        at += 2;
      } else if (c != ' ') {
        expect(is_letter(c), "an index must be a letter");
        expect(!output || term.find(c) == std::string::npos, "the output repeats an index");
        expect(!output || uses(c) > 0, "this index of the output is in no operand");
        term += c;
      }
    }
  }

  Index uses(char label) const {
    Index count = 0;
    for (const std::string& term : operands) count += std::count(term.begin(), term.end(), label);
    return count;
  }

  // NumPy's rule: the ellipsis, then the indices that occur once, in the order of their codes.
  std::string implicit_output() const {
    std::string labels(1, ellipsis);
    for (char label = 'A'; label <= 'z'; ++label) {
      if (uses(label) == 1) labels += label;
    }
    return labels;
  }
};

}  // namespace

EinsumEquation::EinsumEquation(std::string_view text, const std::vector<Shape>& shapes) {
  const Terms terms(text);
  require(terms.operands.size() == shapes.size(), "einsum(\"{}\"): the equation has {} operands, but {} were given",
          text, terms.operands.size(), shapes.size());

  Index widest_ellipsis = 0;
  std::map<char, std::size_t> sized_by;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    std::string labels = terms.operands[i];
    const Shape& shape = shapes[i];
    const std::size_t dots = labels.find(ellipsis);
    const Index named = std::ssize(labels) - (dots == std::string::npos ? 0 : 1);
    require(dots == std::string::npos ? named == shape.rank() : named <= shape.rank(),
            "einsum(\"{}\"): operand {} {} has {} axes, but its term names {}", text, i, shape, shape.rank(), named);
    if (dots != std::string::npos) labels.replace(dots, 1, broadcast_labels(shape.rank() - named));
    widest_ellipsis = std::max(widest_ellipsis, shape.rank() - named);

    for (int axis = 0; axis < shape.rank(); ++axis) {
      const char label = labels[axis];
      require(shape[static_cast<int>(labels.find(label))] == shape[axis],
              "einsum(\"{}\"): {} is repeated on axes of different sizes in operand {} {}", text, label, i, shape);
      Index& size = sizes.try_emplace(label, 1).first->second;
      if (shape[axis] == 1) continue;
      const std::size_t earlier = sized_by.try_emplace(label, i).first->second;
      require(size == 1 || size == shape[axis], "einsum(\"{}\"): {} is {} in operand {} {} but {} in operand {} {}",
              text, is_letter(label) ? std::string(1, label) : "an axis under ...", size, earlier, shapes[earlier],
              shape[axis], i, shape);
      size = shape[axis];
    }
    operands.push_back(labels);
  }

  output = terms.output ? *terms.output : terms.implicit_output();
  const std::size_t dots = output.find(ellipsis);
  require(dots != std::string::npos || widest_ellipsis == 0,
          "einsum(\"{}\"): an operand has axes under ..., so the output needs ... too", text);
  if (dots != std::string::npos) output.replace(dots, 1, broadcast_labels(widest_ellipsis));
}

}  // namespace pairgrad
