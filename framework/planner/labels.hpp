#pragma once

#include "../autodiff/operation.hpp"

namespace pairgrad::planner {

/// An operation's `tiling.axes`, written out for one call: a character for each axis of each tensor. Axes with the same
/// character go together, so a tile that takes rows 8 to 15 of one takes rows 8 to 15 of the others.
struct Labels {
  static constexpr char whole = '*';  ///< An axis that may not be cut, or has size 1

  std::vector<std::string> inputs;
  std::string result;

  Labels(const Operation& operation, std::span<const Tensor> tensors) {
    const std::string_view axes = operation.tiling.axes;
    const std::size_t arrow = axes.find("->");
    std::string_view terms = axes.substr(0, arrow);
    for (const Tensor& x : tensors) {
      const std::size_t comma = terms.find(',');
      inputs.push_back(x.defined() ? written_out(terms.substr(0, comma), x.shape()) : "");
      if (comma != std::string::npos) terms.remove_prefix(comma + 1);
    }
    result = written_out(axes.substr(arrow + 2), operation.shape);
  }

 private:
  // The axes under "..." are numbered from the last, so they align as in broadcasting.
  static std::string written_out(std::string_view term, const Shape& shape) {
    if (term.starts_with("...")) term.remove_prefix(3);
    std::string labels(shape.rank(), whole);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const Index place = std::ssize(term) - shape.rank() + axis;
      const char label = place < 0 ? static_cast<char>('0' - place) : term[place];
      if (shape[axis] != 1 && (label < 'A' || label > 'Z')) labels[axis] = label;
    }
    return labels;
  }
};

}  // namespace pairgrad::planner
