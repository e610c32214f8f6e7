#include "best_weights.hpp"

#include <cmath>

#include "../framework/io/weights.hpp"

namespace pairgrad {

BestWeights::BestWeights(std::filesystem::path path, Best best) : path_(std::move(path)), best_(std::move(best)) {
  if (!std::filesystem::exists(path_)) return;
  Metadata saved = load_metadata(path_);
  require(saved["best/of"] == criterion(), "{} was kept for \"{}\", not \"{}\"; move it away to keep another",
          path_.string(), saved["best/of"], criterion());
  score_ = std::strtod(saved["best/score"].c_str(), nullptr);
}

void BestWeights::consider(const Members& model, Index step, const Validation& validation, Metadata metadata) {
  std::vector<std::string> names;
  for (const auto& [name, value] : validation) names.push_back(name.empty() ? "an unnamed number" : '"' + name + '"');
  require(validation.contains(best_.name), "train: keep_best names {}, but validate gives {}; correct it, and resume",
          best_.name.empty() ? "no number" : '"' + best_.name + '"', a_few_of(names));
  const double score = validation.at(best_.name);
  if (std::isnan(score) || (score_ && (best_.is_highest ? score <= *score_ : score >= *score_))) return;
  metadata["best/of"] = criterion();
  metadata["best/score"] = fmt::to_string(score);
  metadata["best/step"] = fmt::to_string(step);
  save_weights(model, path_, metadata);
  score_ = score;
}

}  // namespace pairgrad
