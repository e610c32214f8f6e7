#pragma once

#include "../framework/nn/model_observer.hpp"
#include "train.hpp"

namespace pairgrad {

/// What a run was started with: its options, its schedule and its frozen parameters. They are saved in each checkpoint,
/// and a run resumes only on the same terms, since it would otherwise silently be another run.
class RunTerms {
 public:
  RunTerms(const MutableMembers& model, Optimizer& optimizer, const TrainOptions& options);

  /// For a checkpoint's `options`.
  Metadata to_save() const;
  /// Gives the model and the optimizer their saved state. If the terms differ it throws, and changes neither.
  void resume(Checkpoint& saved);
  /// Throws if the schedule would stand still, for an optimizer that has taken `taken` steps and is to take `more`.
  void require_progress(Index taken, Index more) const;

 private:
  Metadata fixed_options() const;  // Those that a resumed run may not change
  void require_same_schedule(const Checkpoint& saved, Index taken) const;
  void require_same_frozen(const Checkpoint& saved, Index taken) const;

  const MutableMembers& model_;
  Optimizer& optimizer_;
  const TrainOptions& options_;
  std::string frozen_at_start_;  // The loss function may change them as the run goes.
  Index schedule_from_ = 0;      // The first step that today's schedule is known to have set
};

/// In a resumed run, an Rng of the program's own would start over, and repeat the batches of the run's first steps.
class OtherRngRefusal final : ModelObserver {
 public:
  explicit OtherRngRefusal(const Rng& own) : own_(own) {}

 private:
  void drawing(Rng& rng, Moment created) override {
    require(&rng == &own_ || created > began_,
            "cannot resume: the loss draws from an Rng that the checkpoint does not hold; use the one that the loss "
            "function is given, or set allow_changes");
  }

  const Rng& own_;
  Moment began_ = now();
};

}  // namespace pairgrad
