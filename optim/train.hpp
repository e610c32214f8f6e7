#pragma once

#include "best_weights.hpp"
#include "optimizer.hpp"
#include "run_folder.hpp"

namespace pairgrad {

/// A batch's scalar loss, and how much it counts when several are accumulated: for a mean, how many entries it is over.
struct Loss : Tensor {
  Loss(Tensor value, double share = 1) : Tensor(std::move(value)), weight(share) {}

  double weight;
};

/// `batch` counts from 0, and is the step unless gradients are accumulated. A resumed run repeats exactly if the
/// function depends only on these two and on the model.
using LossFunction = std::function<Loss(Index batch, Rng& rng)>;

/// What `after_step` is shown. It cannot be copied, so that a `stop` cannot be lost.
struct TrainState {
  explicit TrainState(const std::vector<StepMetrics>& so_far) : step(std::ssize(so_far)), history(so_far) {}
  TrainState(const TrainState&) = delete;

  Index step;                               ///< How many have been taken
  const std::vector<StepMetrics>& history;  ///< Of all those, also from before a resumption
  bool stop = false;                        ///< Set it to validate, save and return.
};

struct AfterStep : std::function<void(TrainState&)> {
  AfterStep() = default;
  template <std::invocable<TrainState&> Function>
  AfterStep(Function work) : function(std::move(work)) {
    static_assert(std::is_void_v<std::invoke_result_t<Function, TrainState&>>, "to end the run, set the state's stop");
  }
};

struct TrainOptions {
  std::filesystem::path out{};  ///< The folder for the checkpoint, the weights and the metrics
  ExistingRun existing = ExistingRun::refuse;
  Index steps = 1000;
  Index accumulate = 1;  ///< How many batches' gradients are averaged for each step
  Index checkpoint_every = 100;
  std::function<Validation()> validate{};  ///< A number or several, computed without a tape; also after the last step
  Index validate_every = 100;
  std::uint64_t seed = 0;
  Metadata settings{};  ///< Your own options. They are saved with the weights, and must be the same to resume.
  Metadata notes{};     ///< Saved in the checkpoint too, but free to change
  bool show_progress = true;
  /// Resume even with another schedule, with other parameters frozen, or with a loss that draws from another Rng.
  bool allow_changes = false;
  std::optional<Best> keep_best{};  ///< `lowest()` or `highest("f1")`: also keep the weights that validated best
  AfterStep after_step{};
  /// If above 0, such as 0.999: keep a moving average of the weights, as AveragedModel does. The model holds that while
  /// `validate` runs and when `train` returns, and the weights files hold it too.
  double ema_decay = 0;
};

/// Trains `model`, and returns the metrics of every step of the run. On SIGINT or SIGTERM it finishes the step, saves,
/// and lets the signal end the program; if the program handles or ignores the signal, it returns early instead.
std::vector<StepMetrics> train(const MutableMembers& model, Optimizer& optimizer, const LossFunction& loss,
                               const TrainOptions& options);

}  // namespace pairgrad
