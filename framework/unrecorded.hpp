#pragma once

#include "autodiff/tensor.hpp"

namespace pairgrad {

/// What a result would owe gradients to, had a tape been open on its thread. A tape that meets such a result can then
/// report the loss of those gradients. NoGrad and stop_gradient say that it is meant, and leave no such note.
struct Unrecorded {
  std::vector<Index> parameters{};  ///< Their identities, sorted
  Moment recording = 0;             ///< The newest one whose tensors went into it

  /// Both together. Either may be null, and is returned itself if it covers the other.
  static std::shared_ptr<const Unrecorded> joined(std::shared_ptr<const Unrecorded> a,
                                                  const std::shared_ptr<const Unrecorded>& b);
};

/// Gives a new result, which no tape tracks, the note that its inputs call for.
void note_untracked(Tensor& result, std::span<const Tensor> inputs, bool is_tape_open);

}  // namespace pairgrad
