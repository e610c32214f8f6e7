// From sequences to points in space: a convolution and a Pairformer learn where a walk along a chain leads.
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

struct Walks {
  pg::Padded turns;   // [B, N]: left, straight on or right, as 0 to 2
  pg::Tensor points;  // [B, N, 2]
};

Walks walks(pg::Index count, pg::Rng& rng) {
  std::vector<pg::Tensor> sequences(count);
  for (pg::Tensor& sequence : sequences) sequence = pg::randint({5 + rng.below(4)}, 3, rng);
  const pg::Padded turns = pg::pad_batch(sequences);
  const pg::Tensor heading = pg::cumsum(turns.values - 1, -1);
  return {turns, pg::cumsum(pg::stack({pg::cos(heading), pg::sin(heading)}, -1), -2)};
}

struct Folder {
  pg::Embedding turn, offset;
  pg::Conv1d conv;
  pg::OuterProductMean outer;
  pg::PairformerStack trunk;
  pg::Linear head;

  explicit Folder(pg::Rng& rng)
      : turn(3, 16, rng),
        offset(16, 8, rng),
        conv(16, 16, 5, rng),
        outer({.channels = 16, .hidden = 4, .output_channels = 8}, rng),
        trunk({.blocks = 2, .block = {.channels = 8, .single_channels = 16, .single_heads = 4, .heads = 2}}, rng),
        head(16, 3, rng) {}

  void visit(pg::Visitor& v) {
    v("turn", turn);
    v("offset", offset);
    v("conv", conv);
    v("outer", outer);
    v("trunk", trunk);
    v("head", head);
  }

  pg::Tensor operator()(const pg::Tensor& turns, const pg::Tensor& mask) const {
    const pg::Tensor positions = pg::arange(turns.shape()[-1]);
    const pg::Tensor x = conv(turn(turns), mask);
    const pg::Tensor z = outer(pg::unsqueeze(x, -3)) + offset(pg::unsqueeze(positions, -1) - positions + 8);
    const auto [single, pair] = trunk(x, z, mask);
    return head(single);
  }
};

// Distances do not care how the points are moved or turned.
pg::Tensor distance_loss(const Folder& model, const Walks& batch) {
  const auto& [turns, mask] = batch.turns;
  const pg::Tensor points = model(turns, mask);
  return pg::squared_error(pg::cdist(points, points), pg::cdist(batch.points, batch.points),
                           pg::unsqueeze(mask, -1) && pg::unsqueeze(mask, -2));
}

int main(int argc, char** argv) try {
  pg::require(argc == 2 || (argc == 3 && argv[2] == std::string("--overwrite")), "usage: {} RUN_FOLDER [--overwrite]",
              argv[0]);
  const std::filesystem::path out = argv[1];
  const auto existing = argc == 3 ? pg::ExistingRun::overwrite : pg::ExistingRun::refuse;
  pg::Rng rng(0);
  Folder model(rng);
  const Walks held_out = walks(100, rng);
  pg::Adam adam(model, {.learning_rate = 1e-2, .max_gradient_norm = 1, .schedule = pg::warmup_cosine(20, 2000)});
  const auto loss = [&](pg::Index /*batch*/, pg::Rng& random) { return distance_loss(model, walks(8, random)); };

  const auto validate = [&] {
    const double value = distance_loss(model, held_out).item();
    return pg::Validation{{"loss", value}, {"error", std::sqrt(value)}};
  };
  const auto stop_when_good = [](pg::TrainState& state) {
    const auto& scores = state.history.back().scores;
    state.stop = scores.contains("error") && scores.at("error") < 0.3;
  };
  pg::train(model, adam, loss,
            {.out = out,
             .existing = existing,
             .steps = 2000,
             .validate = validate,
             .keep_best = pg::lowest("error"),
             .after_step = stop_when_good});
  pg::load_weights(model, out / "best.safetensors");

  fmt::print("held-out distance error: {:.3f} steps\n", validate().at("error"));
  return validate().at("error") < 0.3 ? 0 : 1;
} catch (const pg::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
