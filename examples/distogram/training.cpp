#include "training.hpp"

#include <chrono>

#include "dataset.hpp"
#include "figure.hpp"

namespace fs = std::filesystem;

namespace {

// One crop's gradient is noisy. A long warm-up, and a limit below every gradient's norm, let a high rate work.
constexpr pg::Index longest_warmup = 100;
constexpr double gradient_limit = 0.1;

struct Split {
  std::vector<Chain> training;
  std::vector<Chain> held_out;
};

Split split_for(const Training& training) {
  Split split;
  if (training.data.empty()) {
    fmt::print("No --data was given, so training on generated protein-like chains.\n");
    pg::Rng rng(0);
    split.training = generate_chains(300, rng);
  } else {
    split.training = load_dataset({training.data}).chains;
  }
  split.held_out = training.validate.empty() ? hold_out(split.training) : load_dataset({training.validate}).chains;
  return split;
}

void require_memory_for(const Training& training, const Split& split) {
  std::size_t longest = 0;
  for (const Chain& chain : split.training) longest = std::max(longest, chain.points.size());
  require_memory(training.model, std::min<std::size_t>(longest, training.crop), true, "training",
                 "lower --crop, --channels or --blocks");
}

// The most residues that the model can predict for, leaving a margin for what training has taken.
std::size_t longest_that_fits(const ModelOptions& model) {
  const double available = 0.7 * static_cast<double>(pg::available_memory());
  std::size_t residues = most_residues;
  while (residues > 32 && memory_for(model, residues, false) > available) residues -= residues / 20;
  return residues;
}

// A quick figure for the metrics file: the error on the start of a few held-out chains.
double quick_error(const Model& model, const std::vector<Chain>& chains) {
  const auto few = std::span(chains).first(std::min<std::size_t>(chains.size(), 4));
  double total = 0;
  for (const Chain& chain : few) {
    const Example example = example_of(chain, 0, 128);
    total += error_of(model.predict(example).distances, example);
  }
  return total / static_cast<double>(few.size());
}

pg::TrainOptions loop_options(const Training& training, const Split& split) {
  const auto absolute = [](const fs::path& path) { return path.empty() ? "" : fs::absolute(path).string(); };
  return {.out = training.out,
          .existing = training.resume      ? pg::ExistingRun::resume
                      : training.overwrite ? pg::ExistingRun::overwrite
                                           : pg::ExistingRun::refuse,
          .steps = training.steps,
          .checkpoint_every = training.checkpoint_every,
          .seed = static_cast<std::uint64_t>(training.seed) + 1,
          .settings = {{"--blocks", fmt::to_string(training.model.blocks)},
                       {"--channels", fmt::to_string(training.model.channels)},
                       {"--no-triangles", fmt::to_string(training.model.no_triangles)},
                       {"--steps", fmt::to_string(training.steps)},
                       {"--crop", fmt::to_string(training.crop)},
                       {"--learning-rate", fmt::to_string(training.learning_rate)},
                       {"--seed", fmt::to_string(training.seed)},
                       {"training data", fingerprint(split.training)}},
          .notes = {{"--data", absolute(training.data)},
                    {"--validate", absolute(training.validate)},
                    {"--checkpoint-every", fmt::to_string(training.checkpoint_every)},
                    {"--threads", fmt::to_string(pg::threads())}}};
}

}  // namespace

bool run_training(const Training& training) {
  const fs::path picture = training.out / "picture.png";
  pg::require(training.resume || training.overwrite || !fs::exists(picture) ||
                  fs::exists(training.out / pg::RunFolder::checkpoint_name),
              "{} is there already; give --overwrite to replace it, or choose another folder", picture.string());
  Split split = split_for(training);
  require_memory_for(training, split);
  const std::size_t longest = longest_that_fits(training.model);
  split.held_out = cropped(std::move(split.held_out), longest, "for scoring, to fit in the memory");
  pg::Rng initial(training.seed);
  Model model(training.model, initial);
  model.baselines.fit(cropped(split.training, longest, "for the baselines, to fit in the memory"));
  pg::Adam adam(model, {.learning_rate = training.learning_rate,
                        .max_gradient_norm = gradient_limit,
                        .schedule = pg::warmup_cosine(std::min(longest_warmup, pg::divide_up(training.steps, 5)),
                                                      training.steps)});
  const auto loss = [&](pg::Index /*step*/, pg::Rng& rng) {
    const Chain& chain = split.training[rng.below(std::ssize(split.training))];
    const pg::Index first = rng.below(std::max<pg::Index>(1, std::ssize(chain.points) - training.crop + 1));
    const Example crop = example_of(chain, first, training.crop);
    return pg::cross_entropy(model.logits(crop), bins_of(crop.distances));
  };
  pg::TrainOptions options = loop_options(training, split);
  options.validate = [&] { return quick_error(model, split.held_out); };

  std::fflush(stdout);
  const auto start = std::chrono::steady_clock::now();
  const std::vector<pg::StepMetrics> history = pg::train(model, adam, loss, options);
  if (std::ssize(history) < training.steps) return false;
  fmt::print("Trained on {} chains in {:.1f} s, with {} thread(s).\n", split.training.size(),
             std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), pg::threads());

  print_scores(score(model, split.held_out), fmt::format("{} {} chain(s)", split.held_out.size(),
                                                         training.validate.empty() ? "held-out" : "--validate"));
  const Chain& chain = split.held_out[0];
  const Example example = example_of(chain);
  const Prediction prediction = model.predict(example);
  const std::string title = fmt::format("{}, not trained on: mean distance error {:.2f} Å", title_of(chain),
                                        error_of(prediction.distances, example));
  draw_figure(picture, title, chain, example, prediction.distances, trace_of(prediction, example, chain), history);
  fmt::print("The weights and the metrics are in {}, and the picture is {}\n", training.out.string(), picture.string());
  return true;
}

pg::Metadata options_of_run(const fs::path& run) {
  const fs::path file = run / pg::RunFolder::checkpoint_name;
  pg::require(fs::exists(file), "{} holds no checkpoint to resume from; start the run without --resume", run.string());
  const pg::Metadata saved = pg::load_checkpoint(file).options;
  pg::Metadata options = pg::under("settings", saved);
  options.merge(pg::under("notes", saved));
  return options;
}

Model load_model(const fs::path& run) {
  // The checkpoint is never older than the weights.
  const bool has_checkpoint = fs::exists(run / pg::RunFolder::checkpoint_name);
  const fs::path file = run / (has_checkpoint ? pg::RunFolder::checkpoint_name : pg::RunFolder::weights_name);
  pg::require(fs::exists(file), "{} holds no weights; give the --out of a training run", run.string());
  pg::Metadata saved = pg::load_metadata(file);
  if (has_checkpoint) {
    pg::require(saved["step"] != "0", "{} holds no weights yet; finish the run with train --resume", run.string());
    if (saved["step"] != saved["options/steps"]) {
      fmt::print(stderr, "{} is unfinished: these are its weights after step {} of {}\n", run.string(), saved["step"],
                 saved["options/steps"]);
    }
    saved = pg::under("options/settings", saved);
  }
  const auto size = [&](const char* option) {
    const pg::Index value = std::strtoll(saved[option].c_str(), nullptr, 10);
    pg::require(value > 0, "{} was not written by pairgrad-distogram: it does not give {}", file.string(), option);
    return value;
  };
  const ModelOptions options{size("--blocks"), size("--channels"), saved["--no-triangles"] == "true"};
  require_memory(options, 0, false, "the model in " + run.string(), "train a smaller one");
  pg::Rng rng(0);
  Model model(options, rng);
  pg::load_weights(model, file, {.part = has_checkpoint ? "weights" : ""});
  return model;
}
