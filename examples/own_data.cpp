// Trains a pair model on your own arrays, with checkpoints. In Python:
//   numpy.savez("pairs.npz", features=..., targets=..., mask=...)  # [S, N, N, F], [S, N, N] and [S, N, N]
// and then:
//   example-own_data pairs.npz RUN [--resume | --overwrite]
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

struct PairRegressor {
  pg::Linear embed;
  pg::PairStack stack;
  pg::Linear head;

  PairRegressor(pg::Index features, pg::Rng& rng)
      : embed(features, 16, rng), stack({.blocks = 2, .block = {.channels = 16}}, rng), head(16, 1, rng) {}

  void visit(pg::Visitor& v) {
    v("embed", embed);
    v("stack", stack);
    v("head", head);
  }

  pg::Tensor operator()(const pg::Tensor& features, const pg::Tensor& mask, pg::Rng* rng) const {
    return pg::squeeze(head(stack(embed(features), mask, rng)), -1);
  }
};

int main(int argc, char** argv) try {
  const std::string mode = argc == 4 ? argv[3] : "";
  pg::require(argc == 3 || mode == "--resume" || mode == "--overwrite",
              "usage: {} DATA.npz RUN [--resume | --overwrite]", argv[0]);
  const pg::ExistingRun existing = argc == 3            ? pg::ExistingRun::refuse
                                   : mode == "--resume" ? pg::ExistingRun::resume
                                                        : pg::ExistingRun::overwrite;

  const pg::Arrays data = pg::load_arrays(argv[1]);
  const pg::Tensor features = pg::cast(data["features"], pg::DType::float32);  // NumPy's default is float64.
  pg::require(features.rank() == 4 && features.shape()[0] >= 2, "features must be [S, N, N, F] with S >= 2, not {}",
              features.shape());
  const pg::Index samples = features.shape()[0];
  const pg::Index held_out = std::max<pg::Index>(1, samples / 10);

  pg::Rng rng(0);
  PairRegressor model(features.shape()[-1], rng);
  const auto loss_of = [&](pg::Index sample, pg::Rng* dropout) {
    const pg::Tensor mask = pg::select(data["mask"], 0, sample);
    const pg::Tensor predicted = model(pg::select(features, 0, sample), mask, dropout);
    return pg::squared_error(predicted, pg::select(data["targets"], 0, sample), mask);
  };
  const auto validate = [&] {
    double total = 0;
    for (pg::Index sample = 0; sample < held_out; ++sample) total += loss_of(sample, nullptr).item();
    return total / static_cast<double>(held_out);
  };
  const double before = validate();

  pg::Adam adam(model, {.learning_rate = 5e-3, .max_gradient_norm = 1, .schedule = pg::warmup_cosine(20, 300)});
  const pg::ShuffledBatches batches(samples - held_out);
  const auto loss = [&](pg::Index batch, pg::Rng& random) { return loss_of(held_out + batches[batch][0], &random); };
  pg::train(
      model, adam, loss,
      {.out = argv[2], .existing = existing, .steps = 300, .accumulate = 2, .validate = validate, .ema_decay = 0.95});

  fmt::print("held-out loss {:.4g} -> {:.4g}\n", before, validate());
  return validate() < before ? 0 : 1;
} catch (const pg::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
