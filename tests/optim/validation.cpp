// Named validation numbers, the best weights, and stopping early.
#include "tests/support.hpp"

namespace {

using pg::ExistingRun;

// The bias rises by 1 in each step, and its distance from 3 is least after the third.
struct Climb {
  pg::Rng initial{0};
  pg::Linear model{1, 1, initial};
  pg::SGD sgd{model, {.learning_rate = 1}};
  pg::TrainOptions options{.steps = 6, .validate_every = 1, .show_progress = false, .keep_best = pg::lowest("off")};

  Climb() {
    options.validate = [this] {
      const double bias = Tensor(model.bias).item();
      return pg::Validation{{"off", bias == 1 ? not_a_number : std::abs(bias - 3)}, {"=a,\"b\"", bias}};
    };
  }
  std::vector<pg::StepMetrics> run(const fs::path& out, ExistingRun existing = ExistingRun::refuse) {
    options.out = out;
    options.existing = existing;
    return pg::train(
        model, sgd, [&](Index, pg::Rng&) { return -pg::sum(model.bias); }, options);
  }
};

double best_bias(const TemporaryFolder& run) { return pg::load_arrays(run / "best.safetensors")["bias"].item(); }

}  // namespace

TEST_CASE("named numbers get columns of their own, and the best weights are kept") {
  const TemporaryFolder folder;
  CHECK(Climb().run(folder.path())[4].scores.at("off") == 2);
  CHECK(read_text(folder / "metrics.csv")
            .starts_with("step,loss,learning_rate,gradient_norm,validation,\"validation_=a,\"\"b\"\"\",validation_"
                         "off\n1,-0,1,1,,1,nan\n"));
  CHECK(best_bias(folder) == 3);
  CHECK(pg::load_arrays(folder / "best.safetensors").metadata.at("best/step") == "3");

  Climb other;
  other.options.keep_best = pg::highest();
  other.options.validate = [&] { return -std::abs(Tensor(other.model.bias).item() - 5); };
  CHECK_ERROR(other.run(folder.path(), ExistingRun::resume), "was kept for \"lowest off\"");
  other.model.bias.assign(pg::zeros({1}));
  other.run(folder.path(), ExistingRun::overwrite);
  CHECK(best_bias(folder) == 5);
}

TEST_CASE("a run that after_step stops resumes to the files of an unbroken one") {
  const TemporaryFolder unbroken;
  Climb().run(unbroken.path());
  for (const Index last : {2, 4}) {
    const TemporaryFolder folder;
    Climb stopped;
    stopped.options.after_step = [&](pg::TrainState& state) {
      CHECK(state.history.back().scores.at("=a,\"b\"") == state.step);
      state.stop = state.step == last;
    };
    CHECK(std::ssize(stopped.run(folder.path())) == last);
    Climb().run(folder.path(), ExistingRun::resume);
    for (const char* name : {"best.safetensors", "checkpoint.safetensors", "metrics.csv"})
      CHECK(read_text(folder / name) == read_text(unbroken / name));
  }
}

TEST_CASE("keep_best needs a number of that name") {
  const TemporaryFolder folder;
  Climb job;
  job.options.keep_best = pg::highest("f1");
  CHECK_ERROR(job.run(folder.path()), "keep_best names \"f1\", but validate gives");
  job.options.validate = nullptr;
  CHECK_ERROR(job.run(folder.path()), "needs a validate function");
}

TEST_CASE("a run that after_step stops is validated first") {
  const TemporaryFolder folder;
  Climb job;
  job.options.validate_every = 100;
  job.options.after_step = [](pg::TrainState& state) { state.stop = state.step == 2; };
  CHECK(job.run(folder.path()).back().scores.at("off") == 1);
  CHECK(best_bias(folder) == 2);
  CHECK(read_text(folder / "metrics.csv").ends_with(",2,1\n"));
}
