#pragma once

#include <map>
#include <string>

#include "../unrecorded.hpp"
#include "context.hpp"
#include "record.hpp"

namespace pairgrad {

/// A flat list of operations, and a slot for the gradient of each tensor in it.
/// A Tape has one, and so has each run of `recompute`. Work is planned together only within one recording.
class Recording {
 public:
  enum class Kind {
    off,      ///< Tracks nothing. Each thread has one, for when no other is open.
    tape,     ///< Imports parameters. Tensors from other recordings are constants to it.
    nested,   ///< Imports the tensors of the enclosing recordings too.
    outline,  ///< Nested, but drops the gradient rules and the memory that they hold.
  };

  /// A deferred operation has a node without a rule from its call, and its region gets one when it runs.
  struct Node {
    std::string name;
    std::vector<Index> inputs;
    std::vector<Index> outputs;
    GradientRule rule;
  };

  /// `enclosing` is the `lineage` of the recording that a nested one runs within.
  explicit Recording(Kind kind, std::vector<Moment> enclosing = {}) : kind_(kind), lineage_(std::move(enclosing)) {
    lineage_.push_back(name_);
  }

  /// The one that operations on this thread go to.
  static const std::shared_ptr<Recording>& current();
  bool records() const { return kind_ != Kind::off && !closed_; }
  bool keeps_rules() const { return records() && kind_ != Kind::outline; }
  bool closed() const { return closed_; }
  /// Stops recording, and lets go of everything.
  void clear();

  bool tracks(Trace trace) const;
  /// The slot of a tensor, which is imported on first sight, or `untracked`.
  Index slot_of(Trace trace, const Shape& shape, DType dtype);
  /// Empty if none is tracked.
  std::vector<Index> slots_of(std::span<const Tensor> tensors);
  /// `x` with a new slot that no node leads to.
  Tensor leaf(const Tensor& x);
  /// Appends a node, and tracks its float outputs, unless `inputs` is empty.
  void add(std::string_view name, std::vector<Index> inputs, std::span<Tensor> outputs, GradientRule rule);
  /// Appends a node whose outputs have their slots already.
  void add(Node node);

  void add_gradient(Index slot, Tensor gradient) { add_onto(sums_[slot].total, std::move(gradient)); }
  Tensor take_gradient(Index slot) { return std::exchange(sums_[slot].total, {}); }
  /// Stops recording, and runs and removes the nodes from the last to the first.
  void unwind();

  /// The names of the recordings that it runs within, the tape's first, and its own.
  const std::vector<Moment>& lineage() const { return lineage_; }
  const GradientSum& slot(Index number) const { return sums_[number]; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::map<Trace, Index>& imports() const { return imports_; }

  /// Another thread that reads one of its deferred tensors adds nodes, so changes are made under this lock.
  const std::shared_ptr<std::recursive_mutex> guard = std::make_shared<std::recursive_mutex>();
  /// What the rules of its planned work hold.
  Index held_bytes = 0;
  /// What the untracked inputs of its operations came from, or null.
  std::shared_ptr<const Unrecorded> missed;

 private:
  void close();
  void check_history(const Tensor& x) const;

  Kind kind_;
  Moment name_ = 2 * now() + (kind_ == Kind::tape ? 0 : 1);  // Odd if nested, so that a trace tells
  std::vector<Moment> lineage_;
  bool closed_ = false;
  std::vector<Node> nodes_;
  std::vector<GradientSum> sums_;
  std::map<Trace, Index> imports_;
};

}  // namespace pairgrad
