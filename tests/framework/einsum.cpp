#include <fmt/ranges.h>

#include "tests/support.hpp"

namespace {

// A random equation, in which digits stand for the axes under the ellipsis.
struct Problem {
  std::map<char, Index> sizes;
  std::vector<std::string> terms;
  std::string output;
  bool implicit;
  std::vector<Tensor> operands;

  explicit Problem(pg::Rng& rng) : implicit(rng.below(3) == 0) {
    const std::string letters = "ABabc";
    for (const char label : letters + "12") sizes[label] = rng.below(25) == 0 ? 0 : 1 + rng.below(3);
    std::map<char, Index> broadcast;
    for (Index count = 1 + rng.below(4); count > 0; --count) {
      std::string term;
      for (Index rank = rng.below(4); rank > 0; --rank) term += letters[rng.below(5)];
      term.insert(rng.below(std::ssize(term) + 1), std::array{"", "", "2", "12"}[rng.below(4)]);
      std::map<char, Index> own;
      Shape shape;
      for (const char label : term) {
        shape.push_back(own.try_emplace(label, rng.below(6) == 0 ? 1 : sizes[label]).first->second);
        if (broadcast.try_emplace(label, 1).first->second == 1) broadcast[label] = shape[-1];
      }
      terms.push_back(term);
      operands.push_back(pg::randn(shape, rng, DType::float64));
    }
    sizes = broadcast;
    const std::string all = fmt::format("{}", fmt::join(terms, ""));
    for (const char label : letters) {
      if (implicit ? std::count(all.begin(), all.end(), label) != 1 : !sizes.contains(label) || rng.below(2) == 0)
        continue;
      output.insert(implicit ? output.size() : rng.below(std::ssize(output) + 1), 1, label);
    }
    output.insert(implicit ? 0 : rng.below(std::ssize(output) + 1), sizes.contains('1')   ? "12"
                                                                    : sizes.contains('2') ? "2"
                                                                                          : "");
  }

  std::string equation() const {
    std::string text;
    for (const char c : fmt::format("{}{}", fmt::join(terms, ", "), implicit ? "" : "->" + output)) {
      if (c != '1') text += c == '2' ? "..." : std::string(1, c);
    }
    return text;
  }

  Tensor by_loops() const {
    Shape all;
    Shape shape;
    for (const auto& [label, size] : sizes) all.push_back(size);
    for (const char label : output) shape.push_back(sizes.at(label));
    std::vector<std::vector<double>> values;
    values.reserve(operands.size());
    for (const Tensor& operand : operands) values.push_back(operand.to_vector());
    std::vector<double> result(shape.elements());
    for (Index flat = 0; flat < all.elements(); ++flat) {
      const Shape position = pg::unravel(flat, all);
      const auto offset = [&](const std::string& term, const Shape& extent) {
        Index sum = 0;
        for (int axis = 0; axis < extent.rank(); ++axis) {
          sum = sum * extent[axis] +
                position[static_cast<int>(std::distance(sizes.begin(), sizes.find(term[axis])))] % extent[axis];
        }
        return sum;
      };
      double product = 1;
      for (std::size_t i = 0; i < terms.size(); ++i) product *= values[i][offset(terms[i], operands[i].shape())];
      result[offset(output, shape)] += product;
    }
    return pg::tensor(result, shape);
  }
};

}  // namespace

TEST_CASE("einsum agrees with a naive loop on random equations, and so do its gradients") {
  pg::Rng rng(0);
  for (int trial = 0; trial < 1500; ++trial) {
    const Problem problem(rng);
    INFO(problem.equation());
    CHECK(deviation(pg::einsum(problem.equation(), problem.operands), problem.by_loops()) < 1e-12);
    const auto of_one_operand = [&](const Tensor& x) {
      std::vector<Tensor> operands = problem.operands;
      operands[trial % operands.size()] = x;
      return pg::einsum(problem.equation(), operands);
    };
    CHECK(pg::gradcheck(of_one_operand, problem.operands[trial % problem.operands.size()]));
  }
}

TEST_CASE("einsum contracts many operands in an order that stays small") {
  // Taken from the left, the first product would need terabytes.
  const Tensor tall = pg::ones({1'000'000, 2});
  CHECK(pg::einsum("ia,jb,ic,jd->abcd", tall, tall, tall, tall).at({0, 1, 0, 1}) == doctest::Approx(1e12));
}

TEST_CASE("a malformed equation gets an error that points at the fault") {
  const Tensor x = pg::ones({2, 3});
  CHECK(error_of([&] { pg::einsum("ij,j3->i", x, x); }) == "einsum: an index must be a letter\n  ij,j3->i\n      ^");
  const std::map<std::string, std::string> faults{{"ij-i", "an arrow is written ->"},
                                                  {"ij>i", "an arrow is written ->"},
                                                  {"ij->i->", "second arrow"},
                                                  {"ij->i,j", "comma"},
                                                  {"i..->i", "three dots"},
                                                  {"...i...", "second ellipsis"},
                                                  {"ij->ii", "repeats"},
                                                  {"ij->k", "in no operand"},
                                                  {"ijk", "has 2 axes, but its term names 3"},
                                                  {"i", "its term names 1"},
                                                  {"ij,jk", "2 operands, but 1 were given"},
                                                  {"ii", "different sizes"},
                                                  {"i...->i", "the output needs ..."}};
  for (const auto& fault : faults) CHECK_ERROR(pg::einsum(fault.first, x), fault.second);
  CHECK_ERROR(pg::einsum("...,...", x, pg::ones({4})), "an axis under ... is 3");
  CHECK_ERROR(pg::einsum("ij,ij", x, x > 0), "cast");
}
