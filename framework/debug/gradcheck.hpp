#pragma once

#include <functional>
#include <iosfwd>
#include <optional>

#include "../nn/module.hpp"
#include "../transforms/tensor_list.hpp"

namespace pairgrad {

struct GradcheckOptions {
  bool exhaustive = false;        ///< Check each element alone, instead of random directions through each tensor.
  bool random_parameters = true;  ///< Turn off for a parameter that is valid only near its own value.
  double tolerance = 1e-6;        ///< Relative to the size of a tensor's gradient; rounding is allowed for besides.
  std::uint64_t seed = 0;
  int order = 1;  ///< 2 also checks the derivatives of the inputs' gradients, 3 those of theirs, and so on.
};

/// What gradcheck found. It prints as a table, and converts to true if the check passed.
struct GradcheckReport {
  enum class Verdict {
    correct,
    held_fixed,          ///< A mask, an index or a frozen parameter
    no_effect,           ///< An input that the output does not vary with
    wrong,               ///< This and the rest fail the check.
    unused,              ///< A parameter that the output does not depend on
    not_visited,         ///< A parameter that the module uses but `visit` omits
    hidden_by_rounding,  ///< Finite differences cannot tell whether it is right
  };

  /// The element at which the two derivatives disagree.
  struct Mismatch {
    Shape index;
    double analytic;   ///< From the backward pass
    double numerical;  ///< From finite differences
  };

  struct Row {
    std::string name;  ///< A parameter's path, or "input 0", "input 1"...
    Shape shape;
    Verdict verdict = Verdict::correct;
    std::optional<Mismatch> mismatch{};
    int order = 1;  ///< Of the derivative that the verdict is about
  };

  std::vector<Row> rows;
  std::vector<std::string> faults;  ///< Those of the function as a whole

  bool passed() const;
  explicit operator bool() const { return passed(); }
};

std::string to_string(const GradcheckReport& report);
std::ostream& operator<<(std::ostream& out, const GradcheckReport& report);

namespace detail {

/// `inputs` has a place for each argument, undefined unless the argument is a tensor.
GradcheckReport gradcheck(const ListFunction& function, const std::vector<Tensor>& inputs,
                          const std::optional<Members>& module, const GradcheckOptions& options);

inline Tensor if_tensor(const Tensor& argument) { return argument; }
Tensor if_tensor(const auto& /*argument*/) { return {}; }

template <class T>
decltype(auto) replaced_if_tensor(T& argument, const Tensor& replacement) {
  if constexpr (std::is_same_v<std::remove_const_t<T>, Tensor>) {
    return replacement;
  } else {
    return argument;
  }
}

}  // namespace detail

/// Compares the gradients of `function(args...)`, a module or any callable, with finite differences, for each tensor
/// argument and each parameter that it uses. It runs in float64 on random parameters, and changes nothing.
template <class Function, class... Args>
GradcheckReport gradcheck(const GradcheckOptions& options, Function&& function, Args&&... args) {
  std::optional<Members> module;
  if constexpr (Module<std::remove_cvref_t<Function>>) module.emplace(function);
  const auto on_list = [&]<std::size_t... I>(std::index_sequence<I...>) {
    return [&](const std::vector<Tensor>& inputs [[maybe_unused]]) {
      return detail::to_list(function(detail::replaced_if_tensor(args, inputs[I])...));
    };
  }
  (std::index_sequence_for<Args...>{});
  return detail::gradcheck(on_list, {detail::if_tensor(args)...}, module, options);
}

template <class Function, class... Args>
requires(!std::is_same_v<std::remove_cvref_t<Function>, GradcheckOptions>) GradcheckReport
    gradcheck(Function&& function, Args&&... args) {
  return gradcheck(GradcheckOptions{}, function, args...);
}

}  // namespace pairgrad

template <>
struct fmt::formatter<pairgrad::GradcheckReport> : pairgrad::ToStringFormatter<pairgrad::GradcheckReport> {};
