#include "train.hpp"

#include <deque>
#include <iostream>

#include "../framework/io/weights.hpp"
#include "averaged_model.hpp"
#include "progress.hpp"
#include "run_terms.hpp"
#include "stop_signals.hpp"

namespace pairgrad {
namespace {

class Run {
 public:
  Run(const MutableMembers& model, Optimizer& optimizer, const TrainOptions& options)
      : model_(model),
        optimizer_(optimizer),
        options_(options),
        folder_(options.out, options.existing),
        rng_(options.seed) {
    if (averages()) start_average();
    if (options.existing == ExistingRun::resume) {
      Checkpoint saved = load_checkpoint(checkpoint_path());
      terms_.resume(saved);
      if (averages()) set_weights(product_, saved.average);
      if (saved.lost_steps > 0) folder_.recover_history(saved);
      rng_.set_state(saved.rng);
      history_ = std::move(saved.history);
      was_resumed_ = step() > 0;
    } else {
      terms_.require_progress(optimizer_.steps(), options.steps);
      // An overwritten run's must not pass for this one's.
      for (const char* name : {RunFolder::weights_name, RunFolder::best_name})
        std::filesystem::remove(options.out / name);
      save(true);  // From here on, a run that is killed can be resumed.
    }
    if (options.keep_best) best_.emplace(options.out / RunFolder::best_name, *options.keep_best, history_);
    folder_.restart_metrics(history_);
  }

  Index step() const { return std::ssize(history_); }
  const std::vector<StepMetrics>& history() const { return history_; }

  // Returns whether the program wants the run to go on.
  bool take_step(const LossFunction& loss) {
    Rng after_last_step = rng_;
    try {
      const Gradients gradients = mean_gradients(loss);
      const double rate = optimizer_.learning_rate();
      history_.push_back({gradients.loss(), rate, optimizer_.step(gradients)});
      after_last_step = rng_;
      if (averages()) detail::update_average(product_, model_, options_.ema_decay, step() - 1);
      const bool validates = step() % options_.validate_every == 0 || step() == options_.steps;
      const NoGrad paused;
      if (options_.validate && validates) validate();
      folder_.append_metrics(history_);
      TrainState state(history_);
      if (options_.after_step) options_.after_step(state);
      if (state.stop && options_.validate && !validates) {
        validate();
        folder_.restart_metrics(history_);
      }
      return !state.stop;
    } catch (...) {
      rng_ = after_last_step;
      save(true);  // A failed step changes nothing, so the work so far is kept.
      throw;
    }
  }

  // The last checkpoint of a run stands alone, while the others may leave a long history to its own file.
  void save(bool is_last) {
    Checkpoint checkpoint{weights_of(model_),
                          optimizer_.state(),
                          rng_.state(),
                          terms_.to_save(),
                          {},
                          settings_as_metadata(model_, "weights")};
    if (averages()) {
      checkpoint.average = weights_of(product_);
      checkpoint.settings.merge(settings_as_metadata(product_, "average"));
    }
    if (is_last) {
      checkpoint.history = history_;
      save_checkpoint(checkpoint_path(), checkpoint);
      std::filesystem::remove(history_file_of(checkpoint_path()));
    } else {
      filed_ = save_checkpoint(checkpoint_path(), checkpoint, history_, filed_);
    }
    if (step() > 0) save_weights(product_, options_.out / RunFolder::weights_name, options_.settings);
  }

  void give_model_the_average() {
    if (averages()) set_weights(model_, weights_of(product_));
  }

 private:
  std::filesystem::path checkpoint_path() const { return options_.out / RunFolder::checkpoint_name; }

  bool averages() const { return options_.ema_decay > 0; }

  // Gives `product_` parameters of its own. Its constants stay the model's.
  void start_average() {
    for (Member& member : product_) {
      if (member.parameter) member.parameter = &averaged_.emplace_back(*member.parameter);
    }
    detail::untie(product_, std::nullopt);
  }

  // The program's function knows only the model, so that holds the average meanwhile.
  Validation validate_average() {
    const NamedTensors trained = weights_of(model_);
    give_model_the_average();
    try {
      Validation numbers = options_.validate();
      set_weights(model_, trained);
      return numbers;
    } catch (...) {
      set_weights(model_, trained);
      throw;
    }
  }

  void validate() {
    const Validation numbers = averages() ? validate_average() : options_.validate();
    history_.back().scores = numbers;
    if (const auto lone = history_.back().scores.extract("")) history_.back().validation = lone.mapped();
    if (best_) best_->consider(product_, step(), numbers, options_.settings);
  }

  Gradients mean_gradients(const LossFunction& loss_of) {
    std::optional<OtherRngRefusal> refusal;
    if (was_resumed_ && !options_.allow_changes) refusal.emplace(rng_);
    Gradients total;
    double total_weight = 0;
    for (Index i = 0; i < options_.accumulate; ++i) {
      Tape tape;
      Loss loss = loss_of(step() * options_.accumulate + i, rng_);
      const double weight = loss.weight;
      require(weight >= 0 && std::isfinite(weight), "train: a loss's weight must be finite and not negative, but is {}",
              weight);
      if (weight == 0) continue;
      Gradients gradients = tape.backward(std::move(loss));
      if (options_.accumulate == 1) return gradients;
      total.add(gradients, weight);
      total_weight += weight;
    }
    Gradients mean;
    mean.add(total, total_weight > 0 ? 1 / total_weight : 0);
    return mean;
  }

  const MutableMembers& model_;
  MutableMembers product_ = model_;  // What the weights files hold: the model, or its average
  std::deque<Parameter> averaged_;
  Optimizer& optimizer_;
  const TrainOptions& options_;
  RunFolder folder_;
  Rng rng_;
  std::vector<StepMetrics> history_;
  std::optional<BestWeights> best_;
  RunTerms terms_{model_, optimizer_, options_};
  Index filed_ = 0;
  bool was_resumed_ = false;
};

}  // namespace

std::vector<StepMetrics> train(const MutableMembers& model, Optimizer& optimizer, const LossFunction& loss,
                               const TrainOptions& options) {
  require(!options.out.empty(), "train: out must name a folder for the run");
  for (const auto& [name, value] : {std::pair{"steps", options.steps},
                                    {"accumulate", options.accumulate},
                                    {"checkpoint_every", options.checkpoint_every},
                                    {"validate_every", options.validate_every}}) {
    require(value > 0, "train: {} must be positive, but is {}", name, value);
  }
  detail::require_decay("train: ema_decay", options.ema_decay);
  require(options.validate || !options.keep_best, "train: keep_best needs a validate function");
  for (const auto& [path, parameter] : optimizer.parameters()) {
    const auto is_it = [identity = parameter.identity()](const Member& member) {
      return member.parameter && member.parameter->identity() == identity;
    };
    require(std::any_of(model.begin(), model.end(), is_it),
            "train: the optimizer's {} is not in the model, so it would not be saved; give train a module whose visit "
            "names all that is trained",
            path);
  }
  const StopSignals signals;
  Run run(model, optimizer, options);
  bool goes_on = true;
  {
    Progress progress(run.step(), options.steps);
    while (goes_on && run.step() < options.steps && !StopSignals::arrived()) {
      goes_on = run.take_step(loss);
      if (run.step() % options.checkpoint_every == 0 && run.step() < options.steps) run.save(false);
      if (options.show_progress) progress.show(run.history());
    }
  }
  run.save(true);
  run.give_model_the_average();
  if (goes_on && run.step() < options.steps) {
    std::cerr << fmt::format("stopped after step {} and saved in {}; resume to go on\n", run.step(),
                             options.out.string());
  }
  return run.history();
}

}  // namespace pairgrad
