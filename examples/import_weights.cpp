// Loads AlphaFold's and OpenFold's pair weights. The small files in tests/data/weights have the real ones' layouts:
//   example-import_weights tests/data/weights
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

double largest_error(const pg::PairStack& stack, const std::filesystem::path& expected) {
  const pg::Arrays file = pg::load_arrays(expected);
  const pg::Tensor error = pg::abs(stack(file["pair"], file["mask"]) - file["output"]);
  return pg::max(error * pg::unsqueeze(file["mask"], -1)).item();
}

int main(int argc, char** argv) try {
  pg::require(argc == 2, "usage: {} FOLDER", argv[0]);
  const std::filesystem::path folder = argv[1];
  pg::Rng rng(0);

  // The real AlphaFold has 48 blocks, 128 channels and 4 heads.
  pg::PairStack stack({.blocks = 2, .block = {.channels = 8, .heads = 2}}, rng);
  pg::import_alphafold(stack, folder / "alphafold_monomer.npz");
  const double alphafold = largest_error(stack, folder / "alphafold_monomer.expected.npz");

  pg::import_openfold(stack, folder / "openfold_multimer.safetensors");
  const double openfold = largest_error(stack, folder / "openfold_multimer.expected.npz");

  pg::TriangleMultiplication one({.channels = 8, .direction = pg::Direction::incoming}, rng);
  pg::import_alphafold(one, folder / "alphafold_monomer.npz", {.part = "block1/triangle_multiplication_incoming"});

  fmt::print("largest difference from AlphaFold: {:.1e}, from OpenFold: {:.1e}\n\n{}\n", alphafold, openfold, one);
  return std::max(alphafold, openfold) < 1e-3 ? 0 : 1;
} catch (const pg::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
