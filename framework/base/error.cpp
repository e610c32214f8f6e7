#include "error.hpp"

#include <utility>

namespace pairgrad {
namespace {
thread_local const CallSite* innermost = nullptr;
}

CallSite::CallSite(const char* file, int line) : file_(file), line_(line), outer_(std::exchange(innermost, this)) {}

CallSite::~CallSite() {
  const CallSite** link = &innermost;
  while (*link && *link != this) link = &(*link)->outer_;
  if (*link) *link = outer_;
}

std::string CallSite::trail() {
  std::string text;
  for (const CallSite* site = innermost; site; site = site->outer_) {
    const std::string place = fmt::format(" {}:{}", site->file_, site->line_);
    if (!text.ends_with(place)) text += (text.empty() ? " (called at" : ", from") + place;
  }
  return text.empty() ? text : text + ')';
}

}  // namespace pairgrad
