#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace pairgrad {

/// What pairgrad throws. The message names the operation, the shapes and the rule that was broken.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// While it lives, errors on its thread end with this place in the source.
class CallSite {
 public:
  CallSite(const char* file, int line);
  CallSite(const CallSite&) = delete;
  CallSite& operator=(const CallSite&) = delete;
  ~CallSite();

  /// " (called at a.cpp:1, from b.cpp:2)", or nothing.
  static std::string trail();

 private:
  const char* file_;
  int line_;
  mutable const CallSite* outer_;
};

/// Throws an Error with a message formatted by fmt.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Args&...> message, const Args&... args) {
  throw Error(fmt::format(message, args...) + CallSite::trail());
}

/// Calls `fail` unless `holds`.
template <class... Args>
[[gnu::always_inline]] inline void require(bool holds, fmt::format_string<const Args&...> message,
                                           const Args&... args) {
  if (!holds) [[unlikely]] {
    fail<Args...>(message, args...);
  }
}

/// Base of the fmt formatter of a type that has `to_string`.
template <class T>
struct ToStringFormatter : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    const std::string text = to_string(value);
    return fmt::formatter<fmt::string_view>::format(text, context);
  }
};

}  // namespace pairgrad
