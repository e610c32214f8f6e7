#pragma once

#include "../base/utility.hpp"
#include "tensor.hpp"

namespace pairgrad {

class Observer;
class Recording;
class Scheduler;

/// What the open scopes tell the operations that run inside them. Each thread has one, and a thread that helps another
/// with its work gets a copy.
struct Context {
  std::shared_ptr<const Scheduler> scheduler;
  std::shared_ptr<Recording> recording{};
  Observer* observer = nullptr;        ///< The innermost one
  bool no_grad = false;                ///< Results that nothing records are meant to be constants.
  bool at_once = false;                ///< The scheduler is passed over.
  DType least_float = DType::float32;  ///< Casts and products give no narrower float type. gradcheck raises it.

  // A function that is run twice must do the same both times. These let random numbers and parameters check that.
  Moment repeatable_since = 0;  ///< When the innermost such function began, or 0 outside any
  Moment replay_of = 0;         ///< During a second run, when the first took place
};

Context& context();

/// Nothing is recorded while one of these lives, and the results are constants.
class NoGrad {
  Override<std::shared_ptr<Recording>> paused_{context().recording, nullptr};
  Override<bool> meant_{context().no_grad, true};
};

/// While it lives, each of this thread's operations runs whole, at its call.
class AtOnce {
  Override<bool> at_once_{context().at_once, true};
};

}  // namespace pairgrad
