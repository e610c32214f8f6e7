#pragma once

#include <map>
#include <string>

#include "pairgrad/framework/context.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {

/// total += gradient, in place if possible. An undefined tensor counts as zero.
const Tensor& add_onto(Tensor& total, Tensor gradient);

/// A flat list of operations, and a slot for the gradient of each tensor in it.
/// A Tape has one, and so has each share of the work of `tiled` and each run of `recompute`.
class Recording {
 public:
  enum class Kind {
    tape,     ///< Imports parameters. Tensors from other recordings are constants to it.
    nested,   ///< Imports those tensors too, for the enclosing recording.
    outline,  ///< Nested, but drops the gradient rules and the memory that they hold.
  };

  static constexpr Index untracked = -1;

  struct Slot {
    Trace origin;
    Shape shape;
    DType dtype;
  };

  /// A sample of what happened inside a node, for drawing: the first `nodes` of a nested recording.
  struct Inside {
    std::shared_ptr<const Recording> recording;
    std::size_t nodes;
    std::vector<Index> results;
  };

  struct Node {
    std::string name;
    std::vector<Index> inputs;
    GradientRule rule;
    std::unique_ptr<const Inside> inside{};
    Index first_output = 0;
    Index outputs = 0;
  };

  explicit Recording(Kind kind) : kind_(kind) {}

  /// The one that operations on this thread go to, or null.
  static Recording* active();
  Kind kind() const { return kind_; }
  bool closed() const { return closed_; }
  /// Stops recording, and lets go of everything.
  void close();

  bool tracks(Trace trace) const;
  /// The slot of a tensor, which is imported on first sight, or `untracked`.
  Index slot_of(const Slot& tensor);
  std::vector<Index> slots_of(std::span<const Tensor> tensors);
  /// `x` with a new slot that no node leads to. A drawing shows it as `shown_as`, if that is given.
  Tensor leaf(const Tensor& x, Trace shown_as = {});
  /// Appends the node, and tracks its outputs, if it has a tracked input.
  void add(Node node, std::span<Tensor> outputs);

  /// Returns the slot's new total.
  const Tensor& add_gradient(Index slot, Tensor gradient) { return add_onto(gradients_[slot], std::move(gradient)); }
  Tensor take_gradient(Index slot) { return std::exchange(gradients_[slot], {}); }
  /// Runs and removes the last nodes, until `remaining` are left.
  void unwind(std::size_t remaining = 0);

  const Slot& slot(Index number) const { return slots_[number]; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::map<Trace, Index>& imports() const { return imports_; }

 private:
  Index add_slot(const Slot& slot);

  Kind kind_;
  Moment name_ = 2 * now() + (kind_ == Kind::tape ? 0 : 1);  // Odd if nested, so that a trace tells
  bool closed_ = false;
  std::vector<Node> nodes_;
  std::vector<Slot> slots_;
  std::vector<Tensor> gradients_;
  std::map<Trace, Index> imports_;
};

}  // namespace pairgrad
