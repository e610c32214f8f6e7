#include "tests/support.hpp"

namespace {

using pg::ExistingRun;

struct Tied {
  pg::Parameter first{pg::zeros({37})}, second = first;
  Tensor constant = pg::tensor(0);

  void visit(pg::Visitor& v) {
    v("first", first);
    v("second", second);
    v("constant", constant);
    v.setting("kind", "tied");
  }
  double value() const { return second.value().at({-1}); }
};

// The weights rise by 1 in each step, so that their average is 1, 1.5, 2.25, 3.125...
struct Climb {
  Tied model;
  pg::SGD sgd{model, {.learning_rate = 1}};
  pg::TrainOptions options{.steps = 4,
                           .validate = [this] { return std::abs(model.value() - 2); },
                           .validate_every = 1,
                           .show_progress = false,
                           .keep_best = pg::lowest(),
                           .ema_decay = 0.5};

  std::vector<pg::StepMetrics> run(const fs::path& out, ExistingRun existing = ExistingRun::refuse) {
    options.out = out;
    options.existing = existing;
    return pg::train(
        model, sgd, [&](Index, pg::Rng&) { return -pg::sum(model.first); }, options);
  }
};

double value_in(const fs::path& file, const char* part = "") {
  Tied model;
  pg::load_weights(model, file, {.part = part});
  return model.value();
}

}  // namespace

TEST_CASE("an average starts at the first update, moves a tied weight once, and copies constants") {
  Tied model;
  pg::AveragedModel averaged(model, {.decay = 0.75});
  std::vector<Tensor> held;
  for (const int value : {4, 8, 1}) {
    model.first.assign(pg::full({37}, value));
    model.constant = pg::tensor(value);
    averaged.update_parameters(model);
    held.push_back(averaged.module.second);
  }
  for (int i = 0; const double mean : {4, 5, 4}) CHECK(same_bits(held[i++], pg::full({37}, mean)));
  CHECK(averaged.module.constant.item() == 1);
  CHECK(averaged.n_averaged() == 3);
  CHECK(model.value() == 1);
}

TEST_CASE("an average follows its formula in both types, and resumes from its saved weights") {
  const TemporaryFolder folder;
  pg::Rng rng(0);
  for (const DType dtype : float_types) {
    const pg::Linear model = pg::cast(pg::Linear(301, 299, rng), dtype);
    pg::AveragedModel averaged(model), resumed(model);
    Tensor expected;
    for (int step = 0; step < 5; ++step) {
      randomized(model, rng);
      expected = step == 0 ? model.weights : 0.999 * expected + 0.001 * model.weights;
      averaged.update_parameters(model);
      if (step > 2) resumed.update_parameters(model);
      if (step != 2) continue;
      pg::save_weights(averaged, folder / "average.safetensors");
      pg::load_weights(resumed, folder / "average.safetensors");
    }
    CHECK(deviation(averaged.module.weights, expected) < tolerance_for(dtype));
    CHECK(same_bits(pg::weights_of(resumed), pg::weights_of(averaged)));
  }
}

TEST_CASE("an average keeps the bits of weights that stand still, infinite ones too") {
  const pg::LayerNorm model(3);
  pg::AveragedModel averaged(model);
  for (int step = 0; step < 9; ++step) {
    model.offset.assign(pg::tensor({-infinity, 0.1, -0.0}));
    averaged.update_parameters(model);
    CHECK(same_bits(pg::weights_of(averaged.module), pg::weights_of(model)));
  }
}

TEST_CASE("an average refuses a bad decay and another model") {
  for (const double decay : {-0.1, 1.0, not_a_number}) {
    CHECK_ERROR(pg::AveragedModel(Tied(), {.decay = decay}), "decay must be at least 0 and below 1");
  }
  pg::AveragedModel averaged(pg::LayerNorm(2));
  CHECK_ERROR(averaged.update_parameters(pg::LayerNorm(3)), "does not match");
  CHECK_ERROR(averaged.update_parameters(pg::LayerNorm(2, {.scale = false})), "has 1 members");
  CHECK(averaged.n_averaged() == 0);
  const TemporaryFolder folder;
  Climb job;
  job.options.ema_decay = 1;
  CHECK_ERROR(job.run(folder.path()), "ema_decay must be");
}

TEST_CASE("train validates, saves and returns the average, and goes on training the weights themselves") {
  const TemporaryFolder folder;
  Climb job;
  job.options.after_step = [&](pg::TrainState& state) { CHECK(job.model.value() == state.step); };
  CHECK(job.run(folder.path())[1].validation == 0.5);
  CHECK(job.model.value() == 3.125);
  CHECK(value_in(folder / "weights.safetensors") == 3.125);
  CHECK(value_in(folder / "best.safetensors") == 2.25);
  CHECK(value_in(folder / "checkpoint.safetensors", "average") == 3.125);
  CHECK(value_in(folder / "checkpoint.safetensors", "weights") == 4);
}

TEST_CASE("a run with an average resumes to the same files, also after a validation that throws") {
  const TemporaryFolder unbroken, folder;
  Climb().run(unbroken.path());
  Climb failing;
  failing.options.validate_every = 2;
  failing.options.validate = []() -> double { pg::fail("no data"); };
  CHECK_ERROR(failing.run(folder.path()), "no data");
  CHECK(failing.model.value() == 2);
  Climb().run(folder.path(), ExistingRun::resume);
  for (const char* name : {"weights.safetensors", "best.safetensors"})
    CHECK(read_text(folder / name) == read_text(unbroken / name));
  CHECK(value_in(folder / "checkpoint.safetensors", "weights") == 4);
}

TEST_CASE("a run does not resume with its average switched on, switched off or changed") {
  for (const auto& [before, after] : {std::pair{0.0, 0.5}, {0.5, 0.0}, {0.5, 0.9}}) {
    const TemporaryFolder folder;
    Climb first, second;
    first.options.ema_decay = before;
    first.run(folder.path());
    second.options.ema_decay = after;
    second.options.allow_changes = true;
    CHECK_ERROR(second.run(folder.path(), ExistingRun::resume), "its ema_decay was");
    CHECK(second.model.value() == 0);
  }
}
