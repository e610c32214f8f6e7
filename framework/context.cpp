#include "pairgrad/framework/context.hpp"

namespace pairgrad {

Context& context() {
  thread_local Context context;
  return context;
}

Observer::Observer() : outer_(std::exchange(context().observer, this)) {}

Observer::~Observer() {
  Observer** link = &context().observer;
  while (*link && *link != this) link = &(*link)->outer_;
  if (*link) *link = outer_;
}

void Observer::tell_resumed() {
  for (Observer* observer = context().observer; observer; observer = observer->outer_) observer->resumed();
}

void Observer::tell_finished(std::string_view operation, bool backward, const Tensor& result) {
  for (Observer* observer = context().observer; observer; observer = observer->outer_) {
    observer->finished(operation, backward, result);
  }
}

}  // namespace pairgrad
