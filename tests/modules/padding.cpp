// Whatever lies in the padding, the kept positions and all gradients are as with zeros there.
#include "tests/support.hpp"

namespace {

// `run` takes the module and a function that fills a tensor's padding, and gives the kept part of the results.
template <class Module, class Run>
void check_padding(Module module, const Run& run) {
  const auto results = [&](double filler, Index tile_rows) {
    const pg::TilingScope scope({.rows = tile_rows, .lean_above_bytes = tile_rows == 2 ? 0 : Index{1} << 30});
    pg::Rng rng(1);
    pg::Tape tape;
    std::vector<Tensor> inputs;
    const auto padded = [&](const Tensor& mask) {
      const Tensor values = pg::where(pg::unsqueeze(mask, -1), pg::randn(mask.shape() + Shape{8}, rng), filler);
      return inputs.emplace_back(tape.watch(pg::compute(values))) * 1;
    };
    std::vector<Tensor> all{pg::flatten(run(module, padded))};
    const pg::Gradients gradients = tape.backward(pg::sum(pg::square(all[0])));
    for (const Tensor& x : inputs) all.push_back(pg::flatten(gradients[x]));
    for (const auto& [name, parameter] : pg::named_parameters(module)) all.push_back(pg::flatten(gradients[parameter]));
    return pg::concatenate(all);
  };
  pg::Rng rng(0);
  module = randomized(module, rng);
  for (const Index tile_rows : {0, 2, 3}) {
    for (const double filler : {not_a_number, infinity, -1e30}) {
      CAPTURE(filler);
      CHECK(deviation(results(filler, tile_rows), results(0, tile_rows)) < 1e-6);
    }
  }
}

}  // namespace

TEST_CASE("a NaN, an infinity or a huge value in the padding changes nothing that a module keeps") {
  pg::Rng rng(0);
  const Tensor kept = pg::tensor({{1, 1, 0, 1, 1, 0}, {0, 1, 1, 1, 0, 0}}, DType::boolean);
  const Tensor pairs = pg::unsqueeze(kept, -1) && pg::unsqueeze(kept, -2);
  const auto on_pairs = [&](const auto& module, const auto& padded) { return module(padded(pairs), pairs)[pairs]; };
  for (const pg::Direction direction : {pg::Direction::outgoing, pg::Direction::incoming})
    check_padding(pg::TriangleMultiplication({.channels = 8, .direction = direction}, rng), on_pairs);
  for (const pg::Node node : {pg::Node::starting, pg::Node::ending})
    check_padding(pg::TriangleAttention({.channels = 8, .node = node}, rng), on_pairs);
  check_padding(pg::PairBlock({8}, rng), on_pairs);
  check_padding(pg::SelfAttention({.channels = 8, .causal = true}, rng),
                [&](const auto& module, const auto& padded) { return module(padded(kept), kept)[kept]; });
  check_padding(pg::GatedAttention({8}, rng), [&](const auto& module, const auto& padded) {
    return module(padded(kept), {.mask = pg::unsqueeze(pairs, 1)})[kept];
  });
  check_padding(pg::OuterProductMean({.channels = 8, .output_channels = 4}, rng),
                [&](const auto& module, const auto& padded) { return module(padded(kept), kept); });
  check_padding(pg::AttentionPairBias({8, 8, 2}, rng), [&](const auto& module, const auto& padded) {
    const Tensor single = padded(kept);
    return module(single, padded(pairs), kept)[kept];
  });
  check_padding(pg::PairformerBlock({.channels = 8, .single_channels = 8, .single_heads = 2}, rng),
                [&](const auto& module, const auto& padded) {
                  const Tensor given = padded(kept);
                  const auto [single, pair] = module(given, padded(pairs), kept);
                  return pg::concatenate({single[kept], pair[pairs]});
                });
}

TEST_CASE("clearing the padding hides no wrong shape") {
  pg::Rng rng(0);
  const pg::PairformerBlock block({.channels = 8, .single_channels = 8, .single_heads = 2}, rng);
  CHECK_ERROR(block(pg::ones({1, 8}), pg::ones({5, 5, 8}), pg::ones({5})), "the single [1, 8]");
  CHECK_ERROR(pg::GatedAttention({8}, rng)(pg::ones({5, 8}), {.mask = pg::ones({1, 5, 4})}), "attention: the mask");
}
