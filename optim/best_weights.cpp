#include "best_weights.hpp"

#include <cmath>
#include <iostream>

#include "../framework/io/weights.hpp"

namespace pairgrad {

BestWeights::BestWeights(std::filesystem::path path, Best best, std::span<const StepMetrics> history)
    : path_(std::move(path)), best_(std::move(best)) {
  Metadata saved;
  if (std::filesystem::exists(path_)) {
    saved = load_metadata(path_);
    require(saved["best/of"] == criterion(), "{} was kept for \"{}\", not \"{}\"; move it away to keep another",
            path_.string(), saved["best/of"], criterion());
    score_ = std::strtod(saved["best/score"].c_str(), nullptr);
  }
  std::optional<double> record = score_;
  std::string record_step = saved["best/step"];
  for (Index step = 1; const StepMetrics& metrics : history) {
    std::optional<double> score = best_.name.empty() ? metrics.validation : std::nullopt;
    if (metrics.scores.contains(best_.name)) score = metrics.scores.at(best_.name);
    if (score && beats(*score, record)) std::tie(record, record_step) = std::pair(score, std::to_string(step));
    ++step;
  }
  if (record_step != saved["best/step"]) {
    std::cerr << fmt::format(
        "the run's best weights, of step {} with a score of {:g}, are not in {}; that file may end with worse ones\n",
        record_step, *record, path_.string());
  }
}

bool BestWeights::beats(double score, std::optional<double> other) const {
  return !std::isnan(score) && (!other || (best_.is_highest ? score > *other : score < *other));
}

void BestWeights::consider(const Members& model, Index step, const Validation& validation, Metadata metadata) {
  std::vector<std::string> names;
  for (const auto& [name, value] : validation) names.push_back(name.empty() ? "an unnamed number" : '"' + name + '"');
  require(validation.contains(best_.name), "train: keep_best names {}, but validate gives {}; correct it, and resume",
          best_.name.empty() ? "no number" : '"' + best_.name + '"', a_few_of(names));
  const double score = validation.at(best_.name);
  if (!beats(score, score_)) return;
  metadata["best/of"] = criterion();
  metadata["best/score"] = fmt::to_string(score);
  metadata["best/step"] = fmt::to_string(step);
  save_weights(model, path_, metadata);
  score_ = score;
}

}  // namespace pairgrad
