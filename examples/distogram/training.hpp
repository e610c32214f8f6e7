#pragma once

#include "model.hpp"

/// The options of the train command.
struct Training {
  std::filesystem::path data;
  std::filesystem::path validate;
  std::filesystem::path out;
  ModelOptions model;
  pg::Index steps = 620;
  pg::Index crop = 128;
  double learning_rate = 2e-2;
  pg::Index seed = 0;
  pg::Index checkpoint_every = 100;
  bool resume = false;
  bool overwrite = false;
};

/// Trains, scores and draws. Returns whether the run reached its last step.
bool run_training(const Training& training);

/// The options that a run was started with, by their names on the command line.
pg::Metadata options_of_run(const std::filesystem::path& run);

/// The model that a run has saved.
Model load_model(const std::filesystem::path& run);
