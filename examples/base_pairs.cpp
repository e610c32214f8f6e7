// From a sequence to a pair representation: which bases pair in an RNA hairpin?
#include <iostream>
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

constexpr pg::Index longest = 24;

struct Batch {
  pg::Tensor bases;   // [B, N]: A, C, G, U as 0 to 3, so that partners add up to 3
  pg::Tensor mask;    // [B, N, N]: 0 at the padding
  pg::Tensor paired;  // [B, N, N]
};

// Each hairpin is a tail, a stem, a loop, the stem's reverse complement and another tail, all of random lengths.
Batch hairpins(pg::Index count, pg::Rng& rng) {
  std::vector<pg::Tensor> sequences, present, partners;
  for (pg::Index i = 0; i < count; ++i) {
    const pg::Index start = rng.below(4), stem = 5 + rng.below(3), loop = 3 + rng.below(2);
    const pg::Index end = start + 2 * stem + loop;
    const pg::Index length = end + rng.below(4);
    std::vector<pg::Index> bases = pg::randint({length}, 4, rng).to_vector<pg::Index>();
    std::vector<pg::Index> partner(longest, -1);
    for (pg::Index left = start, right = end - 1; left < start + stem; ++left, --right) {
      bases[right] = 3 - bases[left];
      partner[left] = right;
      partner[right] = left;
    }
    sequences.push_back(pg::pad(pg::tensor(bases), 0, 0, longest - length));
    present.push_back(pg::arange(longest) < length);
    partners.push_back(pg::tensor(partner));
  }
  const pg::Tensor real = pg::stack(present);
  return {pg::stack(sequences), pg::unsqueeze(real, -1) && pg::unsqueeze(real, -2),
          pg::unsqueeze(pg::stack(partners), -1) == pg::arange(longest)};
}

struct PairPredictor {
  pg::Embedding left, right, offset;
  pg::PairStack stack;
  pg::LayerNorm norm;
  pg::Linear head;

  PairPredictor(pg::Index c, pg::Rng& rng)
      : left(4, c, rng),
        right(4, c, rng),
        offset(2 * longest, c, rng),
        stack({.blocks = 2, .block = {.channels = c, .heads = 2}}, rng),
        norm(c),
        head(c, 1, rng) {}

  void visit(pg::Visitor& v) {
    v("left", left);
    v("right", right);
    v("offset", offset);
    v("stack", stack);
    v("norm", norm);
    v("head", head);
  }

  // The logit that i pairs with j, [B, N, N].
  pg::Tensor operator()(const pg::Tensor& bases, const pg::Tensor& mask) const {
    const pg::Tensor positions = pg::arange(bases.shape()[-1]);
    const pg::Tensor outer_sum =
        pg::rearrange(left(bases), "b i c -> b i 1 c") + pg::rearrange(right(bases), "b j c -> b 1 j c");
    const pg::Tensor pair = outer_sum + offset(pg::unsqueeze(positions, -1) - positions + longest);
    const pg::Tensor half = pg::squeeze(head(norm(stack(pair, mask))), -1);
    return half + pg::transpose(half);
  }
};

int main() {
  pg::Rng rng(0);
  const Batch held_out = hairpins(200, rng);
  const PairPredictor model(16, rng);
  constexpr pg::Index steps = 1000;
  pg::Adam adam(model, {.learning_rate = 1e-2, .max_gradient_norm = 1, .schedule = pg::warmup_cosine(20, steps)});
  for (pg::Index step = 0; step < steps; ++step) {
    const Batch batch = hairpins(4, rng);
    pg::Tape tape;
    adam.step(tape.backward(pg::binary_cross_entropy(model(batch.bases, batch.mask), batch.paired, batch.mask)));
  }

  const pg::Tensor predicted = model(held_out.bases, held_out.mask) > 0 && held_out.mask;
  const double f1 = (2 * pg::sum(predicted && held_out.paired) / pg::sum(predicted + held_out.paired)).item();
  std::cout << "held-out F1: " << f1 << '\n';
  return f1 > 0.7 ? 0 : 1;
}
