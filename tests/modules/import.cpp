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
  CHECK_ERROR(pg::import_openfold(old, folder / "old.safetensors"), "choose another prefix");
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
