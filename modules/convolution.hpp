#pragma once

#include "linear.hpp"

namespace pairgrad {

struct ConvOptions {
  Index dilation = 1;
  Init init = Init::linear;
  bool bias = true;
};

/// x [..., positions..., in] -> [..., positions..., out], with one or two axes of positions.
template <int Rank>
struct Conv {
  static constexpr const char* name = Rank == 1 ? "Conv1d" : "Conv2d";

  Parameter weights;  ///< [kernel..., in, out]
  Parameter bias;     ///< [out], or absent
  Index dilation;

  Conv(Index in, Index out, Index kernel, Rng& rng, const ConvOptions& options = {})
      : dilation(positive(name, "dilation", options.dilation)) {
    const Shape window{positive(name, "kernel", kernel), kernel, positive(name, "in", in)};
    weights = initial_weights(window.from(-Rank - 1), {positive(name, "out", out)}, options.init, rng);
    if (options.bias) bias = Parameter(zeros({out}));
  }

  void visit(Visitor& v) {
    v("weights", weights);
    v("bias", bias);
    v.setting("dilation", fmt::to_string(dilation));
  }

  /// Positions that the mask [..., positions...] leaves out are read as zeros, as those beyond the edge are.
  Tensor operator()(const Input& x, const Tensor& mask = {}) const {
    const Tensor kept = checked_mask(name, mask, x.shape().before(-1), DType::boolean);
    return (Rank == 1 ? conv1d : conv2d)(kept.defined() ? where(unsqueeze(kept, -1), x, 0) : Tensor(x), weights, bias,
                                         dilation);
  }
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;

}  // namespace pairgrad
