#include "pairgrad/optim/train.hpp"

#include <iostream>

#include "pairgrad/framework/io/weights.hpp"
#include "pairgrad/framework/kernels/threads.hpp"
#include "pairgrad/optim/progress.hpp"
#include "pairgrad/optim/stop_signals.hpp"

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
    if (options.existing == ExistingRun::resume) {
      restore(load_checkpoint(options.out / RunFolder::checkpoint_name));
    } else {
      save();  // From here on, a run that is killed can be resumed.
      std::filesystem::remove(options.out /
                              RunFolder::weights_name);  // An overwritten run's must not pass for this one's.
    }
    folder_.restart_metrics(history_);
  }

  Index step() const { return std::ssize(history_); }
  const std::vector<StepMetrics>& history() const { return history_; }

  void take_step(const LossFunction& loss) {
    Rng after_last_step = rng_;
    try {
      const Gradients gradients = mean_gradients(loss);
      const double rate = optimizer_.learning_rate();
      history_.push_back({gradients.loss(), rate, optimizer_.step(gradients)});
      after_last_step = rng_;
      const bool validates = step() % options_.validate_every == 0 || step() == options_.steps;
      if (options_.validate && validates) history_.back().validation = options_.validate();
      folder_.append_metrics(step(), history_.back());
    } catch (...) {
      rng_ = after_last_step;
      save();  // A failed step changes nothing, so the work so far is kept.
      throw;
    }
  }

  void save() const {
    Metadata all = fixed_options();
    for (const auto& [name, value] : options_.notes) all["notes/" + name] = value;
    all["steps"] = std::to_string(options_.steps);
    all["threads"] = std::to_string(threads());
    save_checkpoint(options_.out / RunFolder::checkpoint_name,
                    {weights_of(model_), optimizer_.state(), rng_.state(), all, history_});
  }

 private:
  Gradients mean_gradients(const LossFunction& loss) {
    Gradients mean;
    for (Index i = 0; i < options_.accumulate; ++i) {
      Tape tape;
      Gradients gradients = tape.backward(loss(step() * options_.accumulate + i, rng_));
      if (options_.accumulate == 1) return gradients;
      mean.add(gradients, 1 / static_cast<double>(options_.accumulate));
    }
    return mean;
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
    std::erase_if(saved.options, [](const auto& option) {
      return option.first == "steps" || option.first == "threads" || option.first.starts_with("notes/");
    });
    Metadata wanted = fixed_options();
    for (const Metadata& either : {wanted, saved.options}) {
      for (const auto& [name, value] : either) {
        require(saved.options[name] == wanted[name], "cannot resume {}: its {} was \"{}\", and is now \"{}\"", folder,
                name, saved.options[name], wanted[name]);
      }
    }
    require(std::ssize(saved.history) <= options_.steps,
            "cannot resume {}: it has taken {} steps, more than the {} asked for", folder, saved.history.size(),
            options_.steps);
    const NamedTensors own_weights = weights_of(model_);
    set_weights(model_, saved.weights);
    try {
      optimizer_.set_state(saved.optimizer);
    } catch (const Error&) {
      set_weights(model_, own_weights);
      throw;
    }
    rng_.set_state(saved.rng);
    history_ = std::move(saved.history);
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
  {
    Progress progress(run.step(), options.steps);
    while (run.step() < options.steps && !StopSignals::arrived()) {
      run.take_step(loss);
      if (run.step() % options.checkpoint_every == 0) run.save();
      if (options.show_progress) progress.show(run.history());
    }
  }
  if (run.step() % options.checkpoint_every != 0) run.save();
  save_weights(model, options.out / RunFolder::weights_name, options.settings);
  if (run.step() < options.steps) {
    std::cerr << fmt::format("stopped after step {} and saved in {}; resume to go on\n", run.step(),
                             options.out.string());
  }
  return run.history();
}

}  // namespace pairgrad
