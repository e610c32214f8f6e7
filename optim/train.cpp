#include "train.hpp"

#include <iostream>

#include "../framework/io/weights.hpp"
#include "../framework/runtime/threads.hpp"
#include "progress.hpp"
#include "stop_signals.hpp"

namespace pairgrad {
namespace {

// An Rng of the program's own would start over, and repeat the batches of the run's first steps.
class OtherRngRefusal final : Observer {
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

std::string frozen_paths(const Members& model) {
  std::string paths;
  for (const Member& member : model) paths += member.parameter && member.parameter->frozen() ? member.path + '\n' : "";
  return paths;
}

bool is_listed(const Member& member, const std::string& paths) {
  return ('\n' + paths).find('\n' + member.path + '\n') != std::string::npos;
}

class Run {
 public:
  Run(const MutableMembers& model, Optimizer& optimizer, const TrainOptions& options)
      : model_(model),
        optimizer_(optimizer),
        options_(options),
        folder_(options.out, options.existing),
        rng_(options.seed) {
    if (options.existing == ExistingRun::resume) {
      restore(load_checkpoint(checkpoint_path()));
    } else {
      require_progress(optimizer_.steps(), options.steps);
      // An overwritten run's must not pass for this one's.
      for (const char* name : {RunFolder::weights_name, RunFolder::best_name})
        std::filesystem::remove(options.out / name);
      save(true);  // From here on, a run that is killed can be resumed.
    }
    if (options.keep_best) best_.emplace(options.out / RunFolder::best_name, *options.keep_best);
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
    Metadata all = fixed_options();
    for (const auto& [name, value] : options_.notes) all["notes/" + name] = value;
    all["steps"] = std::to_string(options_.steps);
    all["threads"] = std::to_string(threads());
    all["frozen"] = frozen_paths(model_);
    all["frozen_at_start"] = frozen_at_start_;
    all["schedule_from"] = std::to_string(schedule_from_);
    Checkpoint checkpoint{
        weights_of(model_), optimizer_.state(), rng_.state(), all, {}, settings_as_metadata(model_, "weights")};
    if (is_last) {
      checkpoint.history = history_;
      save_checkpoint(checkpoint_path(), checkpoint);
      std::filesystem::remove(history_file_of(checkpoint_path()));
    } else {
      filed_ = save_checkpoint(checkpoint_path(), checkpoint, history_, filed_);
    }
    if (step() > 0) save_weights(model_, options_.out / RunFolder::weights_name, options_.settings);
  }

 private:
  std::filesystem::path checkpoint_path() const { return options_.out / RunFolder::checkpoint_name; }

  void validate() {
    const Validation numbers = options_.validate();
    history_.back().scores = numbers;
    if (const auto lone = history_.back().scores.extract("")) history_.back().validation = lone.mapped();
    if (best_) best_->consider(model_, step(), numbers, options_.settings);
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

  // For an optimizer that has taken `taken` steps, and is to take `more`.
  void require_progress(Index taken, Index more) const {
    const auto stands_still = [&](Index step) { return optimizer_.learning_rate_after(taken + more - step) == 0; };
    require(more < 2 || optimizer_.settings().at("learning_rate") == "0" || !stands_still(1) || !stands_still(2),
            "train: the schedule reaches a rate of 0 before the last of the {} steps; lengthen it, or give it a floor",
            options_.steps);
  }

  void require_same_schedule(const Checkpoint& saved, Index taken) const {
    for (Index i = schedule_from_, count = std::ssize(saved.history); i < count; ++i) {
      const double before = saved.history[i].learning_rate;
      const double rate = optimizer_.learning_rate_after(taken - count + i);
      require(std::abs(rate - before) <= 1e-9 * before,
              "cannot resume {}: step {} ran at a rate of {:g}, but the schedule now gives {:g}; if that is meant, set "
              "allow_changes",
              options_.out.string(), i + 1, before, rate);
    }
  }

  // A checkpoint that does not list them still shows which parameters were updated in every step.
  void require_same_frozen(const Checkpoint& saved, Index taken) const {
    for (const Member& member : model_) {
      if (!member.parameter) continue;
      bool was_frozen = member.parameter->frozen();
      if (saved.options.contains("frozen")) {
        was_frozen = is_listed(member, saved.options.at("frozen"));
      } else if (const auto updates = saved.optimizer.find(member.path + "/updates");
                 updates != saved.optimizer.end() && taken > 0) {
        was_frozen = updates->second.item() == 0 || (was_frozen && updates->second.item() < static_cast<double>(taken));
      }
      require(was_frozen == member.parameter->frozen(),
              "cannot resume {}: {} was {}, and is now {}; if that is meant, set allow_changes", options_.out.string(),
              member.path, was_frozen ? "not trained" : "trained", was_frozen ? "not frozen" : "frozen");
    }
  }

  // Those that a resumed run may not change.
  Metadata fixed_options() const {
    Metadata all{{"accumulate", std::to_string(options_.accumulate)}, {"seed", std::to_string(options_.seed)}};
    for (const auto& [name, value] : optimizer_.settings()) all["optimizer/" + name] = value;
    for (const auto& [name, value] : options_.settings) all["settings/" + name] = value;
    return all;
  }

  void restore(Checkpoint saved) {
    const std::string folder = options_.out.string();
    const std::string saved_threads = saved.options["threads"];
    Metadata fixed = saved.options;
    for (const char* name : {"steps", "threads", "frozen", "frozen_at_start", "schedule_from"}) fixed.erase(name);
    std::erase_if(fixed, [](const auto& option) { return option.first.starts_with("notes/"); });
    Metadata wanted = fixed_options();
    for (const Metadata& either : {wanted, fixed}) {
      for (const auto& [name, value] : either) {
        require(fixed[name] == wanted[name], "cannot resume {}: its {} was \"{}\", and is now \"{}\"", folder, name,
                fixed[name], wanted[name]);
      }
    }
    require(std::ssize(saved.history) <= options_.steps,
            "cannot resume {}: it has taken {} steps, more than the {} asked for", folder, saved.history.size(),
            options_.steps);
    const auto taken = static_cast<Index>(Arrays{saved.optimizer}["steps"].item());
    schedule_from_ = std::max<Index>(0, std::strtoll(saved.options["schedule_from"].c_str(), nullptr, 10));
    const bool starts_alike =
        saved.options.contains("frozen_at_start") && saved.options["frozen_at_start"] == frozen_at_start_;
    if (options_.allow_changes) {
      schedule_from_ = std::ssize(saved.history);
    } else {
      require_same_schedule(saved, taken);
      if (!starts_alike) require_same_frozen(saved, taken);
    }
    require_progress(taken, options_.steps - std::ssize(saved.history));

    const NamedTensors own_weights = weights_of(model_);
    NamedTensors weights;
    for (const auto& [path, x] : saved.weights) weights["weights/" + path] = x;
    set_weights(model_, weights, {.part = "weights"}, saved.settings);
    try {
      optimizer_.set_state(saved.optimizer);
    } catch (const Error&) {
      set_weights(model_, own_weights);
      throw;
    }
    for (const Member& member : model_) {
      if (member.parameter && starts_alike && !options_.allow_changes)
        member.parameter->set_frozen(is_listed(member, saved.options["frozen"]));
    }
    rng_.set_state(saved.rng);
    history_ = std::move(saved.history);
    was_resumed_ = step() > 0;
    if (saved_threads != std::to_string(threads())) {
      std::cerr << fmt::format("{} ran on {} threads and goes on with {}, so its sums will round differently\n", folder,
                               saved_threads, threads());
    }
  }

  const MutableMembers& model_;
  Optimizer& optimizer_;
  const TrainOptions& options_;
  RunFolder folder_;
  Rng rng_;
  std::vector<StepMetrics> history_;
  std::optional<BestWeights> best_;
  std::string frozen_at_start_ = frozen_paths(model_);  // The loss function may change them as the run goes.
  Index schedule_from_ = 0;                             // The first step that today's schedule is known to have set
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
  if (goes_on && run.step() < options.steps) {
    std::cerr << fmt::format("stopped after step {} and saved in {}; resume to go on\n", run.step(),
                             options.out.string());
  }
  return run.history();
}

}  // namespace pairgrad
