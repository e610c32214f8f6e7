#include "einsum.hpp"

#include <limits>

#include "arithmetic.hpp"
#include "contraction.hpp"
#include "einsum_equation.hpp"
#include "reductions.hpp"
#include "shapes.hpp"

namespace pairgrad {
namespace {

using detail::also_in;
using detail::not_in;
using Labels = std::string;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

struct Term {
  Tensor tensor;
  Labels labels;

  Axes axes_of(const Labels& some) const { return detail::axes_of(some, labels); }
  Tensor in_order(const Labels& order) const { return permute(tensor, axes_of(order)); }
};

class Contraction {
 public:
  Contraction(const EinsumEquation& equation, const std::vector<Tensor>& operands) : equation_(equation) {
    for (std::size_t i = 0; i < operands.size(); ++i) terms_.push_back(simplified({operands[i], equation.operands[i]}));
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      Term& term = terms_[i];
      const Labels lone = not_in(term.labels, needed_without(i, i));
      if (!lone.empty()) term = {sum(term.tensor, term.axes_of(lone)), not_in(term.labels, lone)};
    }
  }

  Tensor result() {
    while (terms_.size() > 1) {
      const auto [first, second] = cheapest_pair();
      terms_[first] = contract(terms_[first], terms_[second], needed_without(first, second));
      terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(second));
    }
    return reshape(terms_[0].in_order(also_in(equation_.output, terms_[0].labels)), shape_of(equation_.output));
  }

 private:
  // Takes diagonals, and drops axes of size 1, which leaves nothing to broadcast.
  static Term simplified(Term term) {
    for (int axis = term.tensor.rank() - 1; axis >= 0; --axis) {
      const int first = static_cast<int>(term.labels.find(term.labels[axis]));
      if (first == axis && term.tensor.shape()[axis] != 1) continue;
      term.tensor = first < axis ? diagonal(term.tensor, first, axis) : squeeze(term.tensor, axis);
      term.labels.erase(axis, 1);
    }
    return term;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(equation_.sizes.at(label));
    return shape;
  }

  double volume_of(const Labels& labels) const {
    double volume = 1;
    for (const char label : labels) volume *= static_cast<double>(equation_.sizes.at(label));
    return volume;
  }

  Labels needed_without(std::size_t first, std::size_t second) const {
    Labels needed = equation_.output;
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (i != first && i != second) needed += not_in(terms_[i].labels, needed);
    }
    return needed;
  }

  // By the size of the result, and then by the work.
  std::pair<std::size_t, std::size_t> cheapest_pair() const {
    std::pair<std::size_t, std::size_t> best{0, 1};
    std::pair least{std::numeric_limits<double>::infinity(), 0.0};
    for (std::size_t second = 1; second < terms_.size(); ++second) {
      for (std::size_t first = 0; first < second; ++first) {
        const Labels all = terms_[first].labels + not_in(terms_[second].labels, terms_[first].labels);
        const std::pair cost{volume_of(also_in(all, needed_without(first, second))), volume_of(all)};
        if (cost < least) std::tie(least, best) = std::tuple{cost, std::pair{first, second}};
      }
    }
    return best;
  }

  Term contract(const Term& a, const Term& b, const Labels& needed) const {
    const Labels kept = also_in(needed, a.labels + b.labels);
    if (not_in(a.labels, needed).empty() || not_in(kept, also_in(a.labels, b.labels)).empty()) {
      return multiply(a, b, needed);
    }
    return {detail::contraction(a.tensor, a.labels, b.tensor, b.labels, kept), kept};
  }

  // Outer products and dot products would make matrices too thin to pay.
  Term multiply(const Term& a, const Term& b, const Labels& needed) const {
    const Labels summed = not_in(a.labels, needed);
    const Labels kept = also_in(needed, a.labels + b.labels);
    const Labels order = kept + summed;
    const auto aligned = [&](const Term& term) {
      Shape shape;
      for (const char label : order) shape.push_back(has(term.labels, label) ? equation_.sizes.at(label) : 1);
      return reshape(term.in_order(also_in(order, term.labels)), shape);
    };
    const Term product{aligned(a) * aligned(b), order};
    return {summed.empty() ? product.tensor : sum(product.tensor, product.axes_of(summed)), kept};
  }

  const EinsumEquation& equation_;
  std::vector<Term> terms_;
};

}  // namespace

Tensor einsum(std::string_view equation, std::vector<Tensor> operands) {
  std::vector<Shape> shapes;
  for (Tensor& operand : operands) {
    detail::require_one_float_type("einsum", {operands.data(), &operand});
    shapes.push_back(operand.shape());
  }
  return Contraction(EinsumEquation(equation, shapes), operands).result();
}

}  // namespace pairgrad
