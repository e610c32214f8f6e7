// The fuzz targets on random mutations of valid inputs: quick, repeatable, and meant to run under the sanitizers.
#include "tests/fuzz/targets.hpp"
#include "tests/support.hpp"

namespace {

void mutate_and_run(bool (*target)(std::string_view), const std::vector<std::string>& seeds,
                    std::string_view alphabet) {
  constexpr int trials = 10'000;
  pg::Rng rng(0);
  int accepted = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::string input = seeds[rng.below(std::ssize(seeds))];
    for (Index edits = 1 + rng.below(3); edits > 0; --edits) {
      const Index at = rng.below(std::ssize(input) + 1);
      const Index removed = rng.below(2);
      const char c = rng.below(2) == 0 ? alphabet[rng.below(std::ssize(alphabet))] : static_cast<char>(rng.bits());
      input.replace(at, removed, rng.below(4) == 0 ? 0 : 1, c);
    }
    accepted += target(input) ? 1 : 0;
  }
  // Otherwise the mutations would reach only the first checks, or none.
  CHECK(accepted > trials / 100);
  CHECK(accepted < trials / 2);
}

}  // namespace

TEST_CASE("the array readers survive mutated files") {
  std::vector<std::string> seeds;
  for (const char* name :
       {"big_endian.npy", "fortran_order.npy", "int8.npy", "stored.npz", "compressed.npz", "mixed.safetensors"}) {
    seeds.push_back(read_text(test_data() / "arrays" / name));
  }
  mutate_and_run(fuzz::arrays, seeds, "0189,-[]{}()'\"");
}

TEST_CASE("einsum survives mutated equations") {
  mutate_and_run(fuzz::einsum, {"ikc,jkc->ijc;232;331", "...ii->...i;233", "ab,bc,c...;23;31;102", ",->;;"},
                 "ijkc.,-> ;0123");
}

TEST_CASE("rearrange survives mutated patterns") {
  mutate_and_run(fuzz::rearrange, {"b n (h d) -> b h n d;312", "... c -> c (...);233", "a 1 b->(b a) ();210", "->;"},
                 "abhd().1-> ;0123");
}
