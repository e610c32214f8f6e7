#pragma once

#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;

/// AlphaFold's algorithm 10: msa [S, N, channels] and mask [S, N] -> a pair update [N, N, out].
struct OuterProductMean {
  pg::LayerNorm norm;
  pg::Linear left;
  pg::Linear right;
  pg::Parameter output_w;
  pg::Parameter output_b;

  OuterProductMean(pg::Index channels, pg::Index hidden, pg::Index out, pg::Rng& rng)
      : norm(channels),
        left(channels, hidden, rng),
        right(channels, hidden, rng),
        output_w(pg::zeros({hidden, hidden, out})),
        output_b(pg::zeros({out})) {}

  void visit(pg::Visitor& v) {
    v("layer_norm_input", norm);
    v("left_projection", left);
    v("right_projection", right);
    v("output_w", output_w);
    v("output_b", output_b);
  }

  pg::Tensor operator()(const pg::Tensor& msa, const pg::Tensor& mask) const {
    const pg::Tensor x = norm(msa);
    const pg::Tensor present = pg::unsqueeze(pg::cast(mask, x.dtype()), -1);
    const pg::Tensor outer = pg::einsum("...sia,...sjb->...ijab", present * left(x), present * right(x));
    const pg::Tensor count = pg::einsum("...sic,...sjc->...ijc", present, present);
    return pg::linear(outer, output_w, output_b, 2) / (1e-3 + count);
  }
};
