#include "context.hpp"

namespace pairgrad {

Context& context() {
  thread_local Context context;
  return context;
}

Observer::~Observer() {
  Observer** link = &context().observer;
  while (*link && *link != this) link = &(*link)->outer_;
  if (*link) *link = outer_;
}

}  // namespace pairgrad
