#include "tests/support.hpp"

namespace {

using Import = void (*)(const pg::MutableMembers&, const fs::path&, const pg::ImportOptions&);

fs::path weights(const std::string& name) { return test_data() / "weights" / name; }

pg::PairStack stack_of(Index blocks, bool fused = false) {
  pg::Rng rng(0);
  return pg::cast(pg::PairStack({blocks, {.channels = 8, .heads = 2, .fused = fused}}, rng), DType::float64);
}

}  // namespace

TEST_CASE("AlphaFold's and OpenFold's weights reproduce their outputs, in either layout, whole or module by module") {
  for (const std::string name : {"alphafold_monomer.npz", "alphafold_multimer_v3.npz", "openfold_monomer.safetensors",
                                 "openfold_multimer.safetensors"}) {
    const Import import = name.ends_with("npz") ? pg::import_alphafold : pg::import_openfold;
    const pg::Arrays expected = pg::load_arrays(weights(name).replace_extension("expected.npz"));
    // OpenFold adds its mask instead of replacing the logits, which differs in fully masked rows.
    const Tensor compared = name.ends_with("npz") ? pg::ones({}) : pg::unsqueeze(expected["mask"], -1);
    for (const bool fused : {false, true}) {
      INFO(name, " fused: ", fused);
      pg::PairStack stack = stack_of(2, fused);
      import(stack, weights(name), {});
      const Tensor output = stack(pg::cast(expected["pair"], DType::float64), expected["mask"]);
      CHECK(deviation(output * compared, expected["output"] * compared) < 1e-10);

      pg::PairBlock block = stack_of(1, fused).blocks[0];
      import(block.incoming, weights(name), {.part = "block1/triangle_multiplication_incoming"});
      CHECK(same_bits(pg::weights_of(block.incoming), pg::weights_of(stack.blocks[1].incoming)));
      import(block.ending.attention, weights(name), {.part = "block1/triangle_attention_ending_node/attention"});
      CHECK(same_bits(pg::weights_of(block.ending.attention), pg::weights_of(stack.blocks[1].ending.attention)));
      import(block, weights(name), {.part = "block0"});
      CHECK(same_bits(pg::weights_of(block), pg::weights_of(stack.blocks[0])));
    }
  }
}

TEST_CASE("older OpenFold files, and stacks under another prefix, load too") {
  const TemporaryFolder folder;
  pg::NamedTensors renamed;
  for (const auto& [name, x] : pg::load_arrays(weights("openfold_monomer.safetensors")).tensors) {
    const std::size_t at = name.find("pair_stack");
    renamed["model." + (at == std::string::npos ? name : std::string(name).replace(at, 10, "core"))] = x;
  }
  pg::save_arrays(folder / "old.safetensors", renamed);
  pg::PairStack old = stack_of(2);
  pg::PairStack current = stack_of(2);
  CHECK_ERROR(pg::import_openfold(old, folder / "old.safetensors"), "would fit: \"model.evoformer.blocks\"");
  pg::import_openfold(old, folder / "old.safetensors", {.prefix = "model.evoformer.blocks"});
  pg::import_openfold(current, weights("openfold_monomer.safetensors"));
  CHECK(same_bits(pg::weights_of(old), pg::weights_of(current)));
}

TEST_CASE("an import that does not fit changes nothing, and says why") {
  const fs::path file = weights("alphafold_monomer.npz");
  pg::PairStack longer = stack_of(3);
  CHECK_ERROR(pg::import_alphafold(longer, file), "missing: block2/");
  CHECK(same_bits(pg::weights_of(longer), pg::weights_of(stack_of(3))));
  pg::import_alphafold(longer, file, {.skip = {"block2"}});
  pg::PairStack shorter = stack_of(1);
  CHECK_ERROR(pg::import_alphafold(shorter, file), "unexpected: block1/");
  CHECK_ERROR(pg::import_alphafold(shorter, file, {.part = "block7"}), "no part \"block7\"");
  pg::Rng rng(0);
  pg::PairStack more_heads({2, {8}}, rng);
  CHECK_ERROR(pg::import_openfold(more_heads, weights("openfold_monomer.safetensors")),
              "feat_2d_weights (float32 [8, 2] for float32 [8, 4])");
}

TEST_CASE("a PyTorch state dict loads, with its square weights transposed") {
  pg::Rng rng(0);
  const fs::path file = weights("pytorch_self_attention.safetensors");
  pg::SelfAttention attention =
      pg::cast(pg::SelfAttention({.channels = 8, .heads = 2, .gating = false}, rng), DType::float64);
  pg::import_pytorch(attention, file);
  const pg::Arrays expected = pg::load_arrays(weights("pytorch_self_attention.expected.npz"));
  CHECK(deviation(attention(pg::cast(expected["x"], DType::float64)), expected["output"]) < 1e-10);

  pg::SelfAttention gated({.channels = 8, .heads = 2}, rng);
  CHECK_ERROR(pg::import_pytorch(gated, file), "missing: gate/weights, gate/bias");
  pg::Linear layer(8, 8, rng);
  pg::import_pytorch(layer, file, {.prefix = "fc"});
  CHECK(same_bits(layer.weights, pg::transpose(pg::load_arrays(file)["fc.weight"])));

  const TemporaryFolder folder;
  pg::save_arrays(folder / "norm.npz", {{"weight", pg::full({2}, 3)}, {"bias", pg::full({2}, 5)}});
  pg::LayerNorm norm(2);
  pg::import_pytorch(norm, folder / "norm.npz");
  CHECK(deviation(norm(pg::tensor({-9.0, 9.0})), pg::tensor({2, 8})) < 1e-6);
}

TEST_CASE("weights do not load into a module with other settings, unless the file does not give them") {
  const TemporaryFolder folder;
  pg::Rng rng(0);
  pg::PairBlock block = stack_of(1).blocks[0];
  for (const char* name : {"alphafold_monomer.npz", "openfold_monomer.safetensors"}) {
    const Import import = std::string_view(name).ends_with("npz") ? pg::import_alphafold : pg::import_openfold;
    CHECK_ERROR(import(block.outgoing, weights(name), {.part = "block0/triangle_multiplication_incoming"}),
                "direction is incoming for the weights and outgoing in the module");
    CHECK_ERROR(import(block.starting, weights(name), {.part = "block0/triangle_attention_ending_node"}),
                "node is ending");
  }
  pg::SelfAttention four({.channels = 8, .heads = 4}, rng);
  const pg::SelfAttention eight({.channels = 8, .heads = 8}, rng);
  for (const char* name : {"own.safetensors", "own.npz"}) {
    pg::save_weights(block, folder / name);
    CHECK_ERROR(pg::load_weights(block.outgoing, folder / name, {.part = "triangle_multiplication_incoming"}),
                "direction");
    pg::save_weights(eight, folder / name);
    CHECK_ERROR(pg::load_weights(four, folder / name), "heads is 8 for the weights and 4 in the module");
    pg::load_weights(four, folder / name, {.skip = {"heads"}});
    pg::save_arrays(folder / name, pg::weights_of(eight));
    pg::load_weights(four, folder / name);
    CHECK(same_bits(pg::weights_of(four), pg::weights_of(eight)));
  }
}

TEST_CASE("a monomer's template stack needs its attentions first") {
  const TemporaryFolder folder;
  const std::string prefix = "template_embedding/single_template_embedding/template_pair_stack/__layer_stack_no_state";
  pg::NamedTensors moved;
  for (const auto& [name, x] : pg::under("alphafold/alphafold_iteration/evoformer/evoformer_iteration",
                                         pg::load_arrays(weights("alphafold_monomer.npz")).tensors)) {
    moved[fmt::format("{}/{}", prefix, name)] = x;
  }
  pg::save_arrays(folder / "template.npz", moved);
  pg::PairStack usual = stack_of(2);
  CHECK_ERROR(pg::import_alphafold(usual, folder / "template.npz", {.prefix = prefix}), "attention_first is true");

  pg::Rng rng(0);
  pg::PairBlock block({.channels = 8, .heads = 2, .attention_first = true}, rng);
  pg::import_alphafold(block, folder / "template.npz", {.prefix = prefix, .part = "block0"});
  Tensor pair = pg::randn({5, 5, 8}, rng);
  const Tensor output = block(pair);
  pair += block.starting(pair);
  pair += block.ending(pair);
  pair += block.outgoing(pair);
  pair += block.incoming(pair);
  CHECK(deviation(output, pair + block.transition(pair)) < 1e-5);
}

TEST_CASE("a prefix may name a block or one module") {
  const TemporaryFolder folder;
  const fs::path file = weights("openfold_monomer.safetensors");
  pg::PairStack whole = stack_of(2);
  pg::import_openfold(whole, file);
  pg::PairBlock block = stack_of(1).blocks[0];
  const std::string incoming = "evoformer.blocks.1.pair_stack.tri_mul_in";
  pg::import_openfold(block.incoming, file, {.prefix = incoming});
  CHECK(same_bits(pg::weights_of(block.incoming), pg::weights_of(whole.blocks[1].incoming)));
  CHECK_ERROR(pg::import_openfold(block.outgoing, file, {.prefix = incoming}), "direction");
  pg::import_openfold(block, file, {.prefix = "evoformer.blocks.0"});
  CHECK(same_bits(pg::weights_of(block), pg::weights_of(whole.blocks[0])));

  pg::NamedTensors lone;
  for (const auto& [name, x] : pg::load_arrays(file).tensors) {
    if (name.starts_with(incoming))
      lone["mine" + name.substr(incoming.size())] = lone[name.substr(incoming.size() + 1)] = x;
  }
  pg::save_arrays(folder / "lone.safetensors", lone);
  pg::import_openfold(block.incoming, folder / "lone.safetensors", {.prefix = "mine"});
  CHECK(same_bits(pg::weights_of(block.incoming), pg::weights_of(whole.blocks[1].incoming)));

  pg::TriangleMultiplication from_root = stack_of(1).blocks[0].incoming;
  std::erase_if(lone, [](const auto& entry) { return entry.first.starts_with("mine"); });
  pg::save_arrays(folder / "lone.safetensors", lone);
  pg::import_openfold(from_root, folder / "lone.safetensors");
  CHECK(same_bits(pg::weights_of(from_root), pg::weights_of(block.incoming)));

  const std::string transition = "alphafold/alphafold_iteration/evoformer/evoformer_iteration/pair_transition";
  pg::import_alphafold(whole, weights("alphafold_monomer.npz"));
  CHECK_ERROR(pg::import_alphafold(block.transition, weights("alphafold_monomer.npz"), {.prefix = transition}),
              "choose one");
  pg::import_alphafold(block.transition, weights("alphafold_monomer.npz"), {.prefix = transition, .part = "block1"});
  CHECK(same_bits(pg::weights_of(block.transition), pg::weights_of(whole.blocks[1].transition)));
}

TEST_CASE("a ModuleList, a MultiheadAttention and tied weights load from PyTorch") {
  struct Model {
    std::vector<pg::Linear> layers;
    pg::SelfAttention attention;

    void visit(pg::Visitor& v) {
      v("layers", layers);
      v("attention", attention);
    }
  };
  pg::Rng rng(0);
  const pg::Linear tied(2, 3, rng, {.bias = false});
  Model model{{tied, pg::clone(tied), tied}, pg::SelfAttention({.channels = 8, .heads = 2, .gating = false}, rng)};
  const pg::Arrays textbook = pg::load_arrays(weights("pytorch_self_attention.safetensors"));
  pg::NamedTensors state{{"net.layers.0.weight", pg::randn({3, 2}, rng)},
                         {"net.layers.1.weight", pg::randn({3, 2}, rng)}};
  for (const std::string& leaf : std::vector<std::string>{"weight", "bias"}) {
    state["net.attention.in_proj_" + leaf] =
        pg::concatenate({textbook["query." + leaf], textbook["key." + leaf], textbook["value." + leaf]});
    state["net.attention.out_proj." + leaf] = textbook["fc." + leaf];
  }
  const TemporaryFolder folder;
  pg::save_arrays(folder / "state.safetensors", state);
  pg::import_pytorch(model, folder / "state.safetensors", {.prefix = "net"});
  CHECK(same_bits(model.layers[1].weights, pg::transpose(state["net.layers.1.weight"])));
  CHECK(same_bits(model.layers[2].weights, pg::transpose(state["net.layers.0.weight"])));
  const pg::Arrays expected = pg::load_arrays(weights("pytorch_self_attention.expected.npz"));
  CHECK(deviation(model.attention(pg::cast(expected["x"], DType::float32)), expected["output"]) < 1e-5);

  CHECK_ERROR(pg::import_pytorch(model.attention, folder / "state.safetensors"), "would fit: \"net.attention\"");
  pg::import_pytorch(model, folder / "state.safetensors", {.prefix = "net", .skip = {"attention"}});
  CHECK_ERROR(pg::import_pytorch(model, folder / "state.safetensors", {.prefix = "net", .skip = {"atention"}}),
              "\"atention\"");

  // The file does not give the number of heads, and another number would fit its shapes as well.
  model.attention = pg::SelfAttention({.channels = 8, .gating = false}, rng);
  CHECK_ERROR(pg::import_pytorch(model, folder / "state.safetensors", {.prefix = "net"}), "give attention/heads");
  CHECK_ERROR(pg::import_pytorch(model.attention, weights("pytorch_self_attention.safetensors")), "give heads");
  pg::SelfAttention stated({.channels = 8, .heads = 4, .gating = false}, rng);
  pg::import_pytorch(stated, folder / "state.safetensors", {.prefix = "net.attention"});
  pg::import_pytorch(model, folder / "state.safetensors", {.prefix = "net", .skip = {"attention"}});
}

TEST_CASE("a refused load names a few paths, the parts that would fit, and a misspelt skip") {
  const TemporaryFolder folder;
  pg::save_weights(stack_of(48), folder / "long.safetensors");
  pg::PairStack four = stack_of(4);
  const std::string error = error_of([&] { pg::load_weights(four, folder / "long.safetensors"); });
  CHECK(error.size() < 1000);
  CHECK_MENTIONS(error, " more");
  CHECK_ERROR(pg::load_weights(four.blocks[0], folder / "long.safetensors", {.part = "blocks0"}),
              "\"block0\", \"block1\"");
  CHECK_ERROR(pg::load_weights(four.blocks[0], folder / "long.safetensors", {.part = "block0", .skip = {"transition"}}),
              "skip: no path");
  CHECK_ERROR(pg::import_alphafold(four, weights("alphafold_monomer.npz"), {.prefix = "alphafold"}),
              "\"alphafold/alphafold_iteration/evoformer/evoformer_iteration\"");
}
