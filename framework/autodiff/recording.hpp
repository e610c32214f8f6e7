#pragma once

#include <any>
#include <map>
#include <string>
#include <utility>

#include "input_gradients.hpp"

namespace pairgrad {

/// How an operation's result hangs on its inputs.
struct Link {
  std::vector<Index> slots{};  ///< Of each input, or `untracked`; empty if none is tracked
  Leaves depends_on{};
  Leaves missed{};
};

/// The list behind a Tape: a node for each operation, in the order in which they ran, and a slot for the gradient of
/// each tracked tensor. An operation's inputs are older than its result, so by walking the list from its end, every
/// node finds the gradient of its result complete.
class Recording {
 public:
  struct Node {
    std::string name;
    std::vector<Index> inputs;   ///< Slots, or `untracked`
    std::vector<Index> outputs;  ///< Likewise
    GradientRule rule;           ///< Null for a deferred call. The scheduler adds another node when it runs that.
  };

  /// Whose tensors a recording tracks. One that is nested in another, as by `recompute`, starts from the other's.
  struct Scope {
    std::vector<Identity> recordings{};  ///< The outermost first, and its own last
    bool parameters = true;
    Moment opened = now();  ///< Of the outermost
  };

  /// Without `keeps_rules` it only finds out which tensors a function uses, and holds no memory for a backward pass.
  explicit Recording(Scope outer, bool keeps_rules = true);

  /// The one that this thread's operations go to. With none open, that is a closed one, which tracks nothing.
  static const std::shared_ptr<Recording>& current();
  bool is_open() const { return is_open_; }
  bool keeps_rules() const { return is_open_ && keeps_rules_; }
  /// Stops recording, and lets go of everything.
  void clear();

  // The forward pass.

  bool tracks(const Tensor& x) const;
  /// The slot of a tracked tensor. A parameter, or a tensor of an outer recording, is imported on first sight.
  Index slot_of(Place place, const Shape& shape, DType dtype);
  Index slot_of(const Tensor& x) { return tracks(x) ? slot_of(x.origin().place, x.shape(), x.dtype()) : untracked; }
  Index new_slot(const Shape& shape, DType dtype);
  /// For an operation on these inputs.
  Link link(std::span<const Tensor> inputs);
  /// Gives a new result its origin, and a slot if an input is tracked. Returns that slot, or `untracked`.
  Index adopt(const Tensor& result, const Link& link);
  void add(Node node);
  /// Uses are noted, since it is too late to watch a tensor that has had one.
  void note_use(const Tensor& x) const;
  bool has_used(const Tensor& x) const { return x.value().used_under == scope_.recordings[0]; }

  // The backward pass.

  void add_gradient(Index slot, Tensor gradient) { add_onto(sums_[slot].total, std::move(gradient)); }
  Tensor take_gradient(Index slot) { return std::exchange(sums_[slot].total, {}); }
  /// Stops recording, and runs the nodes from the last to the first, freeing each as it goes.
  void unwind();

  Identity identity() const { return scope_.recordings.back(); }
  const Scope& scope() const { return scope_; }
  const GradientSum& slot(Index number) const { return sums_[number]; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::map<Place, Index>& imports() const { return imports_; }

  /// Another thread that reads one of its deferred tensors adds nodes, so changes are made under this lock, which
  /// all the recordings of a thread share.
  const std::shared_ptr<std::recursive_mutex> guard;
  /// Whatever the scheduler wants to remember about this recording.
  std::any scheduler_state;

 private:
  void close();

  Scope scope_;
  bool keeps_rules_;
  bool is_open_ = true;
  std::vector<Node> nodes_;
  std::vector<GradientSum> sums_;
  std::map<Place, Index> imports_;
};

}  // namespace pairgrad
