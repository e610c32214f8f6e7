#include "tests/support.hpp"

namespace {

const pg::PairformerBlockOptions small{.channels = 4, .single_channels = 6, .single_heads = 2, .heads = 2, .factor = 1};

}  // namespace

TEST_CASE("a Pairformer passes gradcheck with dropout, with and without its single track and recomputation") {
  pg::Rng rng(0);
  const Tensor pair = pg::randn({3, 3, 4}, rng);
  const Tensor mask = pg::tensor({true, true, false});
  for (const bool recomputes : {false, true}) {
    CHECK(pg::gradcheck(pg::PairformerStack({2, small, recomputes}, rng), pg::randn({3, 6}, rng), pair, mask, Tensor{},
                        &rng));
    CHECK(pg::gradcheck(pg::PairformerStack({2, {.channels = 4, .factor = 1}, recomputes}, rng), Tensor{}, pair, mask,
                        Tensor{}, &rng));
  }
}

TEST_CASE("a padded batch gives each sequence's own result, from either mask") {
  pg::Rng rng(0);
  const pg::PairformerBlock block = randomized(pg::PairformerBlock(small, rng), rng);
  const pg::Conv1d along = randomized(pg::Conv1d(6, 2, 3, rng), rng);
  const pg::Conv2d across = randomized(pg::Conv2d(4, 2, 3, rng, {.dilation = 2}), rng);
  const std::vector singles{pg::randn({3, 6}, rng), pg::randn({5, 6}, rng)};
  const std::vector pairs{pg::randn({3, 3, 4}, rng), pg::randn({5, 5, 4}, rng)};
  const auto [single, mask] = pg::pad_batch(singles, 1, 50);
  const auto [pair, pair_mask] = pg::pad_batch(pairs, 2, -50);
  CHECK(same_bits(mask, pg::arange(5) < pg::tensor({{3}, {5}})));
  CHECK(same_bits(pair_mask, pg::unsqueeze(mask, -1) && pg::unsqueeze(mask, -2)));

  const auto first = [](const Tensor& x) { return pg::slice(pg::select(x, 0, 0), 0, 0, 3); };
  const auto alone = block(singles[0], pairs[0]);
  for (const auto& together : {block(single, pair, mask), block(single, pair, {}, pair_mask)}) {
    CHECK(deviation(first(together.first), alone.first) < 1e-5);
    CHECK(deviation(pg::slice(first(together.second), 1, 0, 3), alone.second) < 1e-5);
  }
  CHECK(deviation(first(along(single, mask)), along(singles[0])) < 1e-5);
  CHECK(deviation(pg::slice(first(across(pair, pair_mask)), 1, 0, 3), across(pairs[0])) < 1e-5);
}

TEST_CASE("a fresh Pairformer changes nothing, and refuses the wrong tracks, masks and conventions") {
  pg::Rng rng(0);
  pg::PairformerBlock block(small, rng);
  const Tensor single = pg::randn({3, 6}, rng);
  const Tensor pair = pg::randn({3, 3, 4}, rng);
  CHECK(same_bits(block(single, pair).first, single));
  CHECK(same_bits(block(single, pair).second, pair));
  CHECK_ERROR(block({}, pair), "the single is missing");
  CHECK_ERROR(pg::PairformerBlock({4}, rng)(single, pair), "no single track");
  CHECK_ERROR(block(pg::ones({2, 6}), pair), "must be [..., N, 6] and [..., N, N, 4]");
  CHECK_ERROR(block(single, pair, pg::ones({3, 3})), "a pair_mask [..., N, N] goes after it");

  const TemporaryFolder folder;
  pg::PairformerBlockOptions other = small;
  other.transpose_bias = true;
  pg::save_weights(pg::PairformerBlock(other, rng), folder / "w.npz");
  CHECK_ERROR(pg::load_weights(block, folder / "w.npz"), "ending_node/transpose_bias is true");
}

TEST_CASE("PyTorch's convolution weights load, even when all their sizes are equal") {
  pg::Rng rng(0);
  const TemporaryFolder folder;
  const Tensor theirs = pg::randn({3, 3, 3, 3}, rng);
  pg::save_arrays(folder / "w.npz", {{"weight", theirs}});
  pg::Conv2d conv(3, 3, 3, rng, {.bias = false});
  pg::import_pytorch(conv, folder / "w.npz");
  CHECK(same_bits(conv.weights, pg::einsum("oiyx->yxio", theirs)));
}

TEST_CASE("a module's own weights of several axes load from PyTorch in the one order that fits") {
  struct Own {
    pg::Parameter weights;
    void visit(pg::Visitor& v) { v("weights", weights); }
  };
  pg::Rng rng(0);
  const TemporaryFolder folder;
  const auto imported = [&](const Tensor& theirs, const Shape& ours) {
    pg::save_arrays(folder / "w.npz", {{"weight", theirs}});
    Own own{pg::Parameter(pg::zeros(ours))};
    pg::import_pytorch(own, folder / "w.npz");
    return own.weights.value();
  };
  const Tensor theirs = pg::randn({2, 3, 4}, rng);
  CHECK(same_bits(imported(theirs, {2, 3, 4}), theirs));
  CHECK(same_bits(imported(theirs, {4, 3, 2}), pg::einsum("oik->kio", theirs)));
  CHECK_ERROR(imported(pg::randn({3, 2, 3}, rng), {3, 2, 3}), "either order");
}

TEST_CASE("parameters are listed with their paths, and tied ones once") {
  pg::Rng rng(0);
  pg::Transition module({.channels = 2, .factor = 1, .bias = false}, rng);
  module.transition2 = module.transition1;
  std::string paths;
  for (const auto& [path, parameter] : pg::named_parameters(module))
    paths += fmt::format("{}{} ", path, parameter.shape());
  CHECK(paths == "input_layer_norm/scale[2] input_layer_norm/offset[2] transition1/weights[2, 2] ");
}

TEST_CASE("the single track's few tiles do not take in the pair's transition") {
  pg::Rng rng(0);
  const pg::PairformerBlock block({.channels = 128, .single_channels = 32, .factor = 16}, rng);
  const Tensor single = pg::randn({96, 32}, rng);
  const Tensor pair = pg::randn({96, 96, 128}, rng);
  const Threads two(2);
  CHECK(peak_bytes([&] { pg::compute(block(single, pair).first); }) < 12 * 4 * pair.size());
}
