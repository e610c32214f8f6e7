#pragma once

#include <ostream>

#include "../autodiff/tape.hpp"
#include "../nn/module.hpp"

namespace pairgrad {

/// A table of a module's parameters and constants, with their counts. `std::cout << module` prints it too, for the
/// modules of this namespace, or after `using pairgrad::operator<<`.
std::string summary(const Members& module);

template <Module M>
std::ostream& operator<<(std::ostream& out, const M& module) {
  return out << summary(module);
}

/// What the tape has recorded so far, in Graphviz's DOT language; call it before `backward`. With the module,
/// parameters get their paths. A `recompute` is drawn as one operation.
std::string graphviz(const Tape& tape, const Members& module = {});

}  // namespace pairgrad

template <pairgrad::Module M>
struct fmt::formatter<M> : fmt::formatter<fmt::string_view> {
  auto format(const M& module, fmt::format_context& context) const {
    const std::string text = pairgrad::summary(module);
    return fmt::formatter<fmt::string_view>::format(text, context);
  }
};
