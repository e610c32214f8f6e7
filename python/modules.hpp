#pragma once

#include <variant>

#include "../framework/nn/module.hpp"
#include "../framework/nn/rng.hpp"

namespace pairgrad::python {

using Tensors = std::vector<Tensor>;
using Options = std::map<std::string, std::variant<bool, Index, double, std::string>>;

/// Any built-in module, apart from its weights.
struct Formula {
  std::vector<std::pair<std::string, Tensor>> initial_weights;
  std::map<std::string, std::string> settings;
  /// The weights are in the order of `initial_weights`.
  std::function<Tensors(const Tensors& weights, const Tensors& inputs, Rng*)> run;
};

/// The module of this name. Its options are named as in C++, and an enumerator is given as text.
Formula formula_of(const std::string& kind, Options options, Rng& rng);

}  // namespace pairgrad::python
