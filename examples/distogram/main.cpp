// pairgrad-distogram: from a protein's contact map, predict every distance between its residues.
#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.hpp"
#include "training.hpp"

namespace {

constexpr int usage_error = 2;
constexpr int interrupted = 130;

// CLI11 would otherwise read "010" as octal.
CLI::Option* add_count(CLI::App& command, const std::string& name, pg::Index& value, const std::string& help,
                       pg::Index least, pg::Index most) {
  const auto without_leading_zeros = [](std::string text) {
    return text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
  };
  return command.add_option(name, value, help)
      ->capture_default_str()
      ->check(CLI::Range(least, most))
      ->transform(without_leading_zeros);
}

CLI::App* add_train(CLI::App& app, Training& training) {
  CLI::App& train = *app.add_subcommand("train", "Train a model, then score it on chains that it did not train on");
  train.add_option("--data", training.data, "A folder of PDB or mmCIF files; without it, chains are generated")
      ->type_name("DIR");
  train
      .add_option("--validate", training.validate,
                  "Structures to score on; without it, a tenth of the data is held out")
      ->type_name("DIR");
  train.add_option("--out", training.out, "The folder for the run")->required()->type_name("RUN");
  add_count(train, "--steps", training.steps, "Steps of one crop each", 1, 100'000'000);
  add_count(train, "--crop", training.crop, "The most residues in a step", 2, most_residues);
  add_count(train, "--blocks", training.model.blocks, "Pair blocks", 1, 1000);
  add_count(train, "--channels", training.model.channels, "Channels per pair; a multiple of the 4 heads", 1, 65536);
  train.add_option("--learning-rate", training.learning_rate, "Adam's peak rate")->capture_default_str();
  add_count(train, "--seed", training.seed, "For the initial weights and the crops", 0, (pg::Index{1} << 32) - 1);
  train.add_flag("--no-triangles", training.model.no_triangles, "Keep only each block's transition");
  add_count(train, "--checkpoint-every", training.checkpoint_every, "Steps between checkpoints", 1, 100'000'000);
  CLI::Option* resume = train.add_flag("--resume", training.resume, "Go on with the run in --out, with its options");
  train.add_flag("--overwrite", training.overwrite, "Replace the run in --out")->excludes(resume);
  return &train;
}

// Options that were not given take the values that the run was started with.
void recall_options(CLI::App& train, const std::filesystem::path& run) {
  for (const auto& [name, value] : options_of_run(run)) {
    CLI::Option* option = train.get_option_no_throw(name);
    if (!option || option->count() > 0 || value.empty()) continue;
    option->add_result(value);
    option->run_callback();
  }
}

int run(int argc, char** argv) {
  CLI::App app("From a protein's contact map, predicts every distance between its residues.", "pairgrad-distogram");
  app.set_version_flag("--version", fmt::format("pairgrad {}", pg::version));
  Training training;
  std::filesystem::path run;
  std::filesystem::path input;
  std::filesystem::path prefix;
  Paths inputs;
  bool as_json = false;
  bool overwrite = false;
  pg::Index threads = pg::threads();

  CLI::App* train = add_train(app, training);
  CLI::App* eval = app.add_subcommand("eval", "Score a run on structures, beside both baselines");
  eval->add_option("RUN", run, "The --out of a training run")->required();
  eval->add_option("FILE_OR_DIR", inputs, "Structures")->required();
  eval->add_flag("--json", as_json, "Print one line of JSON");
  CLI::App* guess = app.add_subcommand("predict", "Write the predicted distances, a 3-D trace and a picture");
  guess->add_option("RUN", run, "The --out of a training run")->required();
  guess->add_option("FILE", input, "A structure, or an N x N contact map as .npy or .npz")->required();
  guess->add_option("--out", prefix, "Writes PREFIX.npy, PREFIX.pdb and PREFIX.png")->required()->type_name("PREFIX");
  guess->add_flag("--overwrite", overwrite, "Replace those files if they are there");
  CLI::App* show = app.add_subcommand("inspect", "Print what is read from structures");
  show->add_option("FILE_OR_DIR", inputs, "Structures")->required();
  for (CLI::App* command : {train, eval, guess})
    add_count(*command, "--threads", threads, "Threads to compute with", 1, 1024);
  app.require_subcommand(0, 1);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }
  if (training.resume) recall_options(*train, training.out);
  pg::set_threads(static_cast<int>(threads));

  if (*train) {
    pg::require(training.learning_rate > 0 && std::isfinite(training.learning_rate),
                "--learning-rate must be a positive number, but is {}", training.learning_rate);
    pg::require(training.model.channels % ModelOptions::heads == 0,
                "--channels must be a multiple of the {} heads, but is {}", ModelOptions::heads,
                training.model.channels);
    pg::require(!training.data.empty() || train->count("--data") == 0, "--data is empty");
    return run_training(training) ? 0 : interrupted;
  }
  if (*show) return inspect(inputs) ? 0 : 1;
  if (*eval) evaluate(run, inputs, as_json);
  if (*guess) predict(run, input, prefix, overwrite);
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return usage_error;
}

}  // namespace

int main(int argc, char** argv) try {
  const int status = run(argc, argv);
  pg::require(std::cout.flush() && std::fflush(stdout) == 0 && std::ferror(stdout) == 0,
              "cannot write to standard output; is the disk full?");
  return status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "pairgrad-distogram: %s\n", error.what());
  return dynamic_cast<const CLI::ParseError*>(&error) ? usage_error : 1;
}
