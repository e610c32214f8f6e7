// Resuming from a folder that has lost some of its files.
#include <iostream>
#include <sstream>

#include "tests/support.hpp"

namespace {

// A run that is long enough to have a history file. "killed" is its folder as a crash would have left it.
struct Killed {
  TemporaryFolder folder;
  fs::path whole = folder / "whole", killed = folder / "killed";
  std::vector<pg::StepMetrics> history;

  Killed() { run(whole, pg::ExistingRun::refuse); }

  // Returns what the run says on standard error.
  std::string run(const fs::path& out, pg::ExistingRun existing = pg::ExistingRun::resume) {
    pg::LayerNorm model(1, {.scale = false});
    pg::SGD sgd(model, {.learning_rate = 1e-3, .schedule = pg::cosine(1300, 0.1)});
    const auto loss = [&](Index step, pg::Rng& rng) {
      if (step == 1250 && out == whole) fs::copy(whole, killed);
      return pg::sum(model.offset * rng.uniform());
    };
    // The offset falls all the time, and passes -0.2 in the first half of the run.
    const auto validate = [&] { return std::abs(model.offset.value().item() + 0.2); };
    std::ostringstream said;
    std::streambuf* const usual = std::cerr.rdbuf(said.rdbuf());
    const std::string error = error_of([&] {
      history = pg::train(model, sgd, loss,
                          {.out = out,
                           .existing = existing,
                           .steps = 1300,
                           .checkpoint_every = 300,
                           .validate = validate,
                           .show_progress = false,
                           .keep_best = pg::lowest()});
    });
    std::cerr.rdbuf(usual);
    REQUIRE(error == "no error");
    return said.str();
  }
  bool has_the_same(const char* name) const { return read_text(killed / name) == read_text(whole / name); }
};

}  // namespace

TEST_CASE("a run that has all of its files resumes without a word") {
  Killed job;
  CHECK(job.run(job.killed) == "");
}

TEST_CASE("a run whose history file is lost takes the early metrics from metrics.csv, and says so") {
  for (const std::string fault : {"is missing", "is truncated", "is from another run"}) {
    Killed job;
    const fs::path file = job.killed / "checkpoint.history";
    REQUIRE(fs::remove(file));
    if (fault != "is missing") pg::replace_file(file, std::string(fault == "is truncated" ? 100 : 200'000, 'x'));
    const std::string warning = job.run(job.killed);
    CHECK_MENTIONS(warning, "checkpoint.history " + fault);
    CHECK_MENTIONS(warning, "first 1199 steps are taken from metrics.csv");
    CHECK(!mentions(warning, "best"));
    for (const char* name : {"weights.safetensors", "best.safetensors", "metrics.csv"}) CHECK(job.has_the_same(name));
    CHECK(job.run(job.killed) == "");
  }
}

TEST_CASE("a run that has lost its metrics too resumes with NaN for them") {
  for (const bool is_foreign : {false, true}) {
    Killed job;
    fs::remove(job.killed / "checkpoint.history");
    fs::remove(job.killed / "metrics.csv");
    std::string foreign = "step,loss,learning_rate,gradient_norm,validation\n";
    for (int step = 1; step < 1300; ++step) foreign += fmt::format("{},1,1,1,\n", step);
    if (is_foreign) pg::replace_file(job.killed / "metrics.csv", foreign);
    CHECK_MENTIONS(job.run(job.killed), "first 1199 steps are lost");
    CHECK(std::isnan(job.history[1198].loss));
    CHECK(std::isfinite(job.history[1199].loss));
    CHECK(job.has_the_same("weights.safetensors"));
  }
}

TEST_CASE("a run whose best weights are lost says which they were, and keeps the best from there on") {
  Killed job;
  const fs::path best = job.killed / "best.safetensors";
  const std::string lost = "best weights, of step " + pg::load_metadata(best).at("best/step");
  fs::remove(best);
  CHECK_MENTIONS(job.run(job.killed), lost);
  CHECK(pg::load_metadata(best).at("best/step") == "1300");
  CHECK_MENTIONS(job.run(job.killed), lost);  // The file is there now, but is not the run's best.
}
