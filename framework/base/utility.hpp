#pragma once

#include <functional>
#include <type_traits>
#include <utility>

namespace pairgrad {

/// Gives a variable another value until the end of the scope.
template <class T>
class Override {
 public:
  Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

/// A std::function that remembers whether it was made from a lambda with captures. What a lambda has captured by
/// reference may change or vanish, so only one without captures is safe to run later than its call.
template <class Signature>
class Function : public std::function<Signature> {
 public:
  Function() = default;
  template <class Callable>
  requires std::is_convertible_v<Callable, std::function<Signature>> Function(Callable callable)
      : std::function<Signature>(std::move(callable)),
        captures(std::is_class_v<Callable> && !std::is_empty_v<Callable>) {}

  bool captures = false;
};

}  // namespace pairgrad
