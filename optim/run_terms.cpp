#include "run_terms.hpp"

#include <iostream>

#include "../framework/io/weights.hpp"
#include "../framework/runtime/threads.hpp"

namespace pairgrad {
namespace {

std::string frozen_paths(const Members& model) {
  std::string paths;
  for (const Member& member : model) paths += member.parameter && member.parameter->frozen() ? member.path + '\n' : "";
  return paths;
}

bool is_listed(const Member& member, const std::string& paths) {
  return ('\n' + paths).find('\n' + member.path + '\n') != std::string::npos;
}

}  // namespace

RunTerms::RunTerms(const MutableMembers& model, Optimizer& optimizer, const TrainOptions& options)
    : model_(model), optimizer_(optimizer), options_(options), frozen_at_start_(frozen_paths(model)) {}

Metadata RunTerms::to_save() const {
  Metadata all = fixed_options();
  for (const auto& [name, value] : options_.notes) all["notes/" + name] = value;
  all["steps"] = std::to_string(options_.steps);
  all["threads"] = std::to_string(threads());
  all["frozen"] = frozen_paths(model_);
  all["frozen_at_start"] = frozen_at_start_;
  all["schedule_from"] = std::to_string(schedule_from_);
  return all;
}

void RunTerms::require_progress(Index taken, Index more) const {
  const auto stands_still = [&](Index step) { return optimizer_.learning_rate_after(taken + more - step) == 0; };
  require(more < 2 || optimizer_.settings().at("learning_rate") == "0" || !stands_still(1) || !stands_still(2),
          "train: the schedule reaches a rate of 0 before the last of the {} steps; lengthen it, or give it a floor",
          options_.steps);
}

void RunTerms::require_same_schedule(const Checkpoint& saved, Index taken) const {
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
void RunTerms::require_same_frozen(const Checkpoint& saved, Index taken) const {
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

Metadata RunTerms::fixed_options() const {
  Metadata all{{"accumulate", std::to_string(options_.accumulate)}, {"seed", std::to_string(options_.seed)}};
  if (options_.ema_decay > 0) all["ema_decay"] = fmt::to_string(options_.ema_decay);
  for (const auto& [name, value] : optimizer_.settings()) all["optimizer/" + name] = value;
  for (const auto& [name, value] : options_.settings) all["settings/" + name] = value;
  return all;
}

void RunTerms::resume(Checkpoint& saved) {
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
  schedule_from_ = std::max<Index>(saved.lost_steps, std::strtoll(saved.options["schedule_from"].c_str(), nullptr, 10));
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
  if (saved_threads != std::to_string(threads())) {
    std::cerr << fmt::format("{} ran on {} threads and goes on with {}, so its sums will round differently\n", folder,
                             saved_threads, threads());
  }
}

}  // namespace pairgrad
