// Saves a model, loads its trunk under a new head, trains only a part of it, and averages the weights:
//   example-fine_tuning NEW_FILE.safetensors
#include <iostream>
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

struct Model {
  pg::Tensor input_scale = pg::tensor(0.5);  // A plain tensor is saved, but not trained.
  pg::PairStack trunk;
  pg::Linear head;

  Model(pg::Index outputs, pg::Rng& rng) : trunk({.blocks = 2, .block = {.channels = 8}}, rng), head(8, outputs, rng) {}

  void visit(pg::Visitor& v) {
    v("input_scale", input_scale);
    v("trunk", trunk);
    v("head", head);
  }

  pg::Tensor operator()(const pg::Tensor& pair) const { return head(trunk(pair * input_scale)); }
};

int main(int argc, char** argv) try {
  pg::require(argc == 2 && !std::filesystem::exists(argv[1]), "usage: {} NEW_FILE.safetensors", argv[0]);
  const std::filesystem::path path = argv[1];
  pg::Rng rng(0);
  const Model pretrained(32, rng);
  pg::save_weights(pretrained, path);

  Model model(1, rng);
  pg::load_weights(model, path, {.skip = {"head"}});
  pg::freeze(model, "trunk/block0");
  pg::Adam slow(pg::Parameters(model).only("trunk"), {.learning_rate = 1e-3});
  pg::Adam fast(pg::Parameters(model).only("head"), {.learning_rate = 1e-2});

  const pg::Tensor pair = pg::randn({6, 6, 8}, rng);
  const pg::Tensor target = pg::randn({6, 6, 1}, rng);
  const double before = pg::squared_error(model(pair), target).item();
  pg::AveragedModel averaged(model, {.decay = 0.9});
  for (int step = 0; step < 100; ++step) {
    pg::Tape tape;
    const pg::Gradients gradients = tape.backward(pg::squared_error(model(pair), target));
    slow.step(gradients);
    fast.step(gradients);
    averaged.update_parameters(model);
  }
  const double after = pg::squared_error(averaged.module(pair), target).item();
  std::cout << "loss " << before << " -> " << after << '\n';
  std::filesystem::remove(path);
  return after < 0.5 * before ? 0 : 1;
} catch (const pg::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
