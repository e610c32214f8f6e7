#include <sys/resource.h>

#include <csignal>

#include "tests/support.hpp"

namespace {

using pg::ExistingRun;

// A small run with dropout, which `before_batch` can disturb.
struct Job {
  pg::Rng initial{0};
  pg::PairBlock model{{.channels = 4, .heads = 2, .factor = 1}, initial};
  pg::Adam adam{model, {.learning_rate = 0.01, .schedule = pg::warmup_cosine(2, 10)}};
  std::function<void(Index)> before_batch = [](Index) {};
  pg::TrainOptions options{.steps = 10,
                           .accumulate = 2,
                           .checkpoint_every = 4,
                           .validate_every = 3,
                           .settings = {{"size", "small"}},
                           .show_progress = false};

  std::vector<pg::StepMetrics> run(const fs::path& out, ExistingRun existing = ExistingRun::refuse) {
    options.out = out;
    options.existing = existing;
    options.validate = [&] { return pg::sum(model(pg::ones({2, 2, 4}))).item(); };
    const auto loss = [&](Index batch, pg::Rng& rng) {
      before_batch(batch);
      const Tensor pair = pg::randn({3, 3, 4}, rng);
      return pg::squared_error(model(pair, {}, &rng), pair * 2);
    };
    return pg::train(model, adam, loss, options);
  }
};

void check_resumes_to_unbroken_run(const fs::path& broken) {
  const TemporaryFolder unbroken;
  Job().run(unbroken.path());
  Job().run(broken, ExistingRun::resume);
  for (const char* name : {"weights.safetensors", "checkpoint.safetensors", "metrics.csv"}) {
    CHECK(read_text(broken / name) == read_text(unbroken / name));
  }
}

std::size_t saved_steps(const fs::path& run) {
  return pg::load_checkpoint(run / "checkpoint.safetensors").history.size();
}

}  // namespace

TEST_CASE("a run writes its weights, and a row of metrics for each step") {
  const TemporaryFolder folder;
  Job job;
  const std::vector<pg::StepMetrics> history = job.run(folder / "new/run");
  REQUIRE(history.size() == 10);
  for (std::size_t i = 0; i < 10; ++i) CHECK(history[i].validation.has_value() == (i % 3 == 2 || i == 9));
  const std::string csv = read_text(folder / "new/run/metrics.csv");
  CHECK(csv.starts_with(
      fmt::format("step,loss,learning_rate,gradient_norm,validation\n1,{:.9g},0.005,", history[0].loss)));
  CHECK(std::count(csv.begin(), csv.end(), '\n') == 11);
  CHECK(same_bits(pg::load_arrays(folder / "new/run/weights.safetensors").tensors, pg::weights_of(job.model)));
}

TEST_CASE("accumulation averages the batches' gradients") {
  const TemporaryFolder folder;
  pg::LayerNorm model(1, {.scale = false});
  pg::SGD sgd(model, {.learning_rate = 1});
  const auto loss = [&](Index batch, pg::Rng&) { return pg::sum(model.offset * batch) + batch; };
  CHECK(pg::train(model, sgd, loss, {.out = folder.path(), .steps = 2, .accumulate = 4, .show_progress = false})[0]
            .loss == 1.5);
  CHECK(model.offset.value().item() == -1.5 - 5.5);
}

TEST_CASE("five steps, saved and loaded, and five more give the bits of ten") {
  const TemporaryFolder folder;
  Job half;
  half.options.steps = 5;
  half.options.validate_every = 1;
  half.run(folder.path());
  Job resumed;
  Job whole;
  resumed.run(folder.path(), ExistingRun::resume);
  whole.run(folder / "whole");
  CHECK(same_bits(pg::weights_of(resumed.model), pg::weights_of(whole.model)));
}

TEST_CASE("an exception within a step saves the steps before it") {
  const TemporaryFolder folder;
  Job job;
  job.before_batch = [](Index batch) { pg::require(batch != 13, "bad batch"); };
  CHECK_ERROR(job.run(folder.path()), "bad batch");
  CHECK(saved_steps(folder.path()) == 6);
  check_resumes_to_unbroken_run(folder.path());
}

TEST_CASE("a signal saves the run, and then reaches the program's own handler") {
  for (const int signal : {SIGINT, SIGTERM}) {
    static volatile std::sig_atomic_t received;
    received = 0;
    const auto usual = std::signal(signal, [](int number) { received = number; });
    const TemporaryFolder folder;
    Job job;
    job.before_batch = [&](Index batch) {
      if (batch == 8) std::raise(signal);
      CHECK(+received == 0);
    };
    CHECK(job.run(folder.path()).size() == 5);
    CHECK(+received == signal);
    std::signal(signal, usual);
    CHECK(saved_steps(folder.path()) == 5);
    check_resumes_to_unbroken_run(folder.path());
  }
}

TEST_CASE("a full disk leaves the last checkpoint whole, and the rows after it are not doubled") {
  const TemporaryFolder folder;
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const auto usual_handler = std::signal(SIGXFSZ, SIG_IGN);
  Job job;
  job.before_batch = [&](Index batch) {
    const rlimit tight{2000, usual.rlim_max};
    if (batch == 10) setrlimit(RLIMIT_FSIZE, &tight);
  };
  const std::string error = error_of([&] { job.run(folder.path()); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, usual_handler);
  CHECK_MENTIONS(error, "checkpoint.safetensors: File too large");
  CHECK(saved_steps(folder.path()) == 4);
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 4);
  check_resumes_to_unbroken_run(folder.path());
}

TEST_CASE("a run is never overwritten or changed unasked") {
  const TemporaryFolder folder;
  CHECK_ERROR(Job().run(folder.path(), ExistingRun::resume), "no checkpoint");
  Job first;
  first.before_batch = [&](Index) { CHECK_ERROR(Job().run(folder.path(), ExistingRun::overwrite), "another process"); };
  first.run(folder.path());
  const std::string before = read_text(folder / "checkpoint.safetensors");
  CHECK_ERROR(Job().run(folder.path()), "already holds a run");

  Job changed;
  changed.options.settings["size"] = "large";
  CHECK_ERROR(changed.run(folder.path(), ExistingRun::resume), "settings/size was \"small\", and is now \"large\"");
  Job shorter;
  shorter.options.steps = 3;
  CHECK_ERROR(shorter.run(folder.path(), ExistingRun::resume), "has taken 10 steps");
  CHECK(read_text(folder / "checkpoint.safetensors") == before);
  CHECK(fs::exists(folder / "weights.safetensors"));
  shorter.run(folder.path(), ExistingRun::overwrite);
  CHECK(saved_steps(folder.path()) == 3);
}

TEST_CASE("an unwritable folder or a bad option fails before the first step") {
  const TemporaryFolder folder;
  pg::replace_file(folder / "file", "");
  Job job;
  job.before_batch = [](Index) { FAIL_CHECK("it started"); };
  CHECK_ERROR(job.run(folder / "file/run"), "cannot make the folder");
  job.options.steps = 0;
  CHECK_ERROR(job.run(folder / "run"), "steps must be positive");
}

TEST_CASE("a checkpoint of format 1 opens whole, and resumes") {
  const fs::path stored = test_data() / "checkpoint-format-1.safetensors";
  const pg::Checkpoint checkpoint = pg::load_checkpoint(stored);
  CHECK(checkpoint.history.size() == 6);
  CHECK(checkpoint.options.at("optimizer/learning_rate") == "0.01");

  const TemporaryFolder folder;
  fs::copy(stored, folder / "checkpoint.safetensors");
  Job resumed;
  Job unbroken;
  const std::vector<pg::StepMetrics> continued = resumed.run(folder.path(), ExistingRun::resume);
  const std::vector<pg::StepMetrics> expected = unbroken.run(folder / "unbroken");
  // Only to rounding, since the file may come from another processor.
  for (std::size_t i = 0; i < 10; ++i) CHECK(continued.at(i).loss == doctest::Approx(expected[i].loss).epsilon(1e-4));
  CHECK(continued[2].validation.value_or(0) == doctest::Approx(expected[2].validation.value_or(1)).epsilon(1e-3));

  pg::Arrays future = pg::load_arrays(stored);
  future.metadata["pairgrad_checkpoint"] = "3";
  pg::save_arrays(folder / "future.safetensors", future.tensors, future.metadata);
  CHECK_ERROR(pg::load_checkpoint(folder / "future.safetensors"), "format 3, which is newer");
  CHECK_ERROR(pg::load_checkpoint(folder / "weights.safetensors"), "not a pairgrad checkpoint");
}

TEST_CASE("train loses nothing to a failed validation or a refused resume, and saves all that is trained") {
  const TemporaryFolder folder;
  pg::LayerNorm model(2);
  const pg::LayerNorm other(2);
  const auto loss = [&](Index, pg::Rng&) { return pg::sum(model.offset + model.scale); };
  pg::TrainOptions options{
      .out = folder.path(), .steps = 7, .validate = []() -> double { pg::fail("no data"); }, .show_progress = false};
  pg::SGD both(pg::Parameters(model, "model") + pg::Parameters(other, "other"));
  CHECK_ERROR(pg::train(model, both, loss, options), "other/offset is not in the model");

  pg::SGD sgd(model);
  CHECK_ERROR(pg::train(model, sgd, loss, options), "no data");
  CHECK(saved_steps(folder.path()) == 7);

  pg::LayerNorm fresh(2);
  pg::SGD partial(pg::Parameters(fresh).only("scale"));
  options.existing = ExistingRun::resume;
  CHECK_ERROR(pg::train(fresh, partial, loss, options), "has no place here");
  CHECK(same_bits(fresh.scale, pg::ones({2})));

  pg::train(model, sgd, loss, options);
  options.steps = 9;
  CHECK_ERROR(pg::train(
                  model, sgd, [](Index, pg::Rng&) -> Tensor { pg::fail("no batch"); }, options),
              "no batch");
  CHECK(fs::exists(folder / "weights.safetensors"));
}

TEST_CASE("resuming with another schedule, other parameters frozen or another Rng needs consent") {
  const TemporaryFolder folder;
  const auto run = [&](Index steps, const pg::Schedule& schedule, const char* frozen, bool allowed = false,
                       bool own_rng = true) {
    pg::LayerNorm model(2);
    pg::freeze(model, frozen);
    pg::SGD sgd(model, {.schedule = schedule});
    pg::Rng other(0);
    const auto loss = [&](Index, pg::Rng& rng) { return pg::sum(model(pg::randn({2}, own_rng ? rng : other))); };
    pg::TrainOptions options{.out = folder.path(),
                             .existing = steps == 4 ? ExistingRun::overwrite : ExistingRun::resume,
                             .steps = steps,
                             .show_progress = false};
    options.allow_changes = allowed;
    return pg::train(model, sgd, loss, options).size();
  };
  run(4, pg::cosine(4), "scale");
  CHECK_ERROR(run(454, pg::cosine(4), "scale"), "reaches a rate of 0");
  CHECK_ERROR(run(8, pg::cosine(10), "scale"), "step 2 ran at a rate of");
  CHECK_ERROR(run(5, pg::cosine(4), "offset"), "scale was not trained");
  CHECK(saved_steps(folder.path()) == 4);
  CHECK(run(8, pg::cosine(10), "offset", true) == 8);
  CHECK_ERROR(run(9, pg::cosine(10), "offset", false, false), "an Rng that the checkpoint does not hold");
  CHECK(run(9, pg::cosine(10), "offset") == 9);

  fs::copy(test_data() / "checkpoint-format-1.safetensors", folder / "checkpoint.safetensors",
           fs::copy_options::overwrite_existing);
  Job released;
  pg::freeze(released.model, "pair_transition");
  CHECK_ERROR(released.run(folder.path(), ExistingRun::resume), "is now frozen");
}

TEST_CASE("the weights file keeps up with the checkpoint") {
  const TemporaryFolder folder;
  Job first;
  first.options.steps = 2;
  first.run(folder.path());
  Job resumed;
  resumed.before_batch = [&](Index batch) {
    if (batch != 17) return;
    CHECK(saved_steps(folder.path()) == 8);
    CHECK(same_bits(pg::load_arrays(folder / "weights.safetensors").tensors, pg::weights_of(resumed.model)));
  };
  resumed.run(folder.path(), ExistingRun::resume);
}

TEST_CASE("batches whose losses carry their weights add up to one batch") {
  const TemporaryFolder folder;
  pg::LayerNorm model(1, {.scale = false});
  pg::SGD sgd(model, {.learning_rate = 1});
  const auto loss = [&](Index batch, pg::Rng&) {
    const Tensor mask = pg::arange(3) < 1 + 2 * batch;
    const Tensor targets = pg::full({3}, batch == 0 ? 4 : 0);
    return pg::Loss(pg::squared_error(pg::broadcast_to(model.offset, {3}), targets, mask), pg::sum(mask).item());
  };
  CHECK(pg::train(model, sgd, loss, {.out = folder.path(), .steps = 1, .accumulate = 2, .show_progress = false})[0]
            .loss == 4);
  CHECK(model.offset.value().item() == doctest::Approx(2));
}

TEST_CASE("a long run's checkpoints stay small, resume to the same bits, and end in one whole file") {
  const TemporaryFolder folder;
  const auto run = [&](const char* name, ExistingRun existing) {
    pg::LayerNorm model(1);
    pg::SGD sgd(model);
    const auto loss = [&](Index step, pg::Rng& rng) {
      if (step == 4321 && existing == ExistingRun::refuse) fs::copy(folder / name, folder / "killed");
      return pg::sum(pg::square(model.offset - rng.normal()));
    };
    pg::train(
        model, sgd, loss,
        {.out = folder / name, .existing = existing, .steps = 5500, .checkpoint_every = 250, .show_progress = false});
    return read_text(folder / name / "checkpoint.safetensors") + read_text(folder / name / "metrics.csv");
  };
  const std::string unbroken = run("unbroken", ExistingRun::refuse);
  CHECK(!fs::exists(folder / "unbroken/checkpoint.history"));
  CHECK(fs::file_size(folder / "killed/checkpoint.safetensors") < 50'000);
  CHECK(saved_steps(folder / "killed") == 4250);
  CHECK(run("killed", ExistingRun::resume) == unbroken);
}

TEST_CASE("a checkpoint of format 2 opens whole, and resumes") {
  const pg::Checkpoint stored = pg::load_checkpoint(test_data() / "checkpoint-format-2/checkpoint.safetensors");
  REQUIRE(stored.history.size() == 1030);
  CHECK(stored.history[0].loss == doctest::Approx(std::pow(pg::Rng(0).normal(), 2)));
  CHECK(stored.weights.size() == 2);

  const TemporaryFolder folder;
  fs::copy(test_data() / "checkpoint-format-2", folder / "stored");
  const auto last_loss = [&](const char* name, ExistingRun existing) {
    pg::LayerNorm model(1);
    pg::SGD sgd(model);
    const auto loss = [&](Index, pg::Rng& rng) { return pg::sum(pg::square(model.offset - rng.normal())); };
    const pg::TrainOptions options{.out = folder / name, .existing = existing, .steps = 1035, .show_progress = false};
    return pg::train(model, sgd, loss, options).back().loss;
  };
  CHECK(last_loss("stored", ExistingRun::resume) == doctest::Approx(last_loss("new", ExistingRun::refuse)));
}

TEST_CASE("what the loss function froze is frozen again on resuming") {
  const TemporaryFolder folder;
  const auto run = [&](Index steps, ExistingRun existing) {
    pg::LayerNorm model(1);
    pg::SGD sgd(model);
    const auto loss = [&](Index step, pg::Rng&) {
      if (step == 2) pg::freeze(model, "scale");
      return pg::sum(model.scale + model.offset);
    };
    pg::train(model, sgd, loss, {.out = folder.path(), .existing = existing, .steps = steps, .show_progress = false});
    return model.scale.value().item();
  };
  const double frozen = run(5, ExistingRun::refuse);
  CHECK(run(10, ExistingRun::resume) == frozen);
}
