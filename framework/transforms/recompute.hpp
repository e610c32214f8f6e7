#pragma once

#include <functional>
#include <optional>

#include "../autodiff/context.hpp"
#include "../nn/module.hpp"
#include "../nn/rng.hpp"
#include "tensor_list.hpp"

namespace pairgrad {
namespace detail {

/// Runs the function, and says whether this is its first run.
using Replayable = std::function<std::vector<Tensor>(bool first_run)>;
std::vector<Tensor> record_replay(Replayable function);

/// An argument of `recompute`, copied. Each run borrows it through `lend`, and passes on what `get` then gives.
template <class T>
struct Held {
  static_assert(!std::is_pointer_v<T> && std::is_same_v<std::unwrap_reference_t<T>, T>,
                "recompute copies its arguments so that none can dangle: pass values, not pointers or std::ref");
  T value;

  const Held& lend() const { return *this; }
  const T& get() const { return value; }
  void pass_back() const {}
};

/// Every run draws from a copy, so all see the same numbers. The first then moves the caller's Rng on.
template <>
struct Held<Rng*> {
  Rng* original;
  std::optional<Rng> copy = original ? std::optional(*original) : std::nullopt;

  Held lend() const { return *this; }
  Rng* get() { return copy ? &*copy : nullptr; }
  void pass_back() const {
    if (copy && copy->state() != original->state()) *original = *copy;
  }
};

}  // namespace detail

/// `function(args...)`, keeping only a copy of the arguments and running it again in the backward pass.
/// `function` is a module, a method followed by its object, or a lambda without captures.
/// With `&rng` among the arguments, both runs draw the same numbers.
template <class Function, class... Args>
auto recompute(const Function& function, const Args&... args) {
  static_assert(
      Module<Function> || std::is_empty_v<Function> || std::is_member_function_pointer_v<Function> ||
          std::is_function_v<std::remove_pointer_t<Function>>,
      "recompute takes a module, a function, a method or a lambda without captures, so that nothing can dangle");
  static_assert((!std::is_same_v<Args, Rng> && ...), "pass recompute a pointer to the Rng: &rng");
  using Result = std::decay_t<std::invoke_result_t<const Function&, const Args&...>>;
  const Moment callers_scope = context().repeatable_since;
  const auto run = [callers_scope](bool first_run, const auto& callable, auto&&... lent) {
    std::vector<Tensor> results = detail::to_list(std::invoke(callable, lent.get()...));
    // Moving an Rng on counts as a draw where the caller stands, which throws if that will be run again too.
    const Override as_caller(context().repeatable_since, callers_scope);
    if (first_run) (lent.pass_back(), ...);
    return results;
  };
  return detail::from_list<Result>(
      detail::record_replay([run, callable = std::decay_t<Function>(function), ... held = detail::Held<Args>{args}](
                                bool first_run) { return run(first_run, callable, held.lend()...); }));
}

}  // namespace pairgrad
