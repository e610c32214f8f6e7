#include "outer_product_mean.hpp"

namespace pairgrad {
namespace {
constexpr std::string_view name = "OuterProductMean";
}

Tensor OuterProductMean::operator()(const Input& msa, const Tensor& mask) const {
  require(msa.rank() >= 3 && msa.shape()[-1] == options.channels, "{}: the input must be [..., S, N, {}], but is {}",
          name, options.channels, msa.shape());
  const Shape positions = msa.shape().before(-1);
  const Tensor kept = checked_mask(name, mask.defined() ? mask : ones({}), positions, msa.dtype());
  const Tensor present = unsqueeze(broadcast_to(kept, positions), -1);
  const Tensor x = norm(with_tame_padding(msa, mask));
  const Tensor outer = einsum("...sia,...sjb->...ijab", present * left(x), present * right(x));
  const Tensor count = einsum("...sic,...sjc->...ijc", present, present);
  if (options.divide_first) return linear(outer, output_w, {}, 2) / maximum(count, 1) + output_b;
  return linear(outer, output_w, output_b, 2) / (count + 1e-3);
}

OuterProductMean::OuterProductMean(const OuterProductMeanOptions& chosen, Rng& rng)
    : options(chosen),
      norm(positive(name, "channels", options.channels)),
      left(options.channels, positive(name, "hidden", options.hidden), rng, {.bias = options.bias}),
      right(options.channels, options.hidden, rng, {.bias = options.bias}),
      output_w(initial_weights({options.hidden, options.hidden},
                               {positive(name, "output_channels", options.output_channels)},
                               final_init(options.zero_init), rng)),
      output_b(zeros({options.output_channels})) {}

void OuterProductMean::visit(Visitor& v) {
  v("layer_norm_input", norm);
  v("left_projection", left);
  v("right_projection", right);
  v("output_w", output_w);
  v("output_b", output_b);
  v.setting("divide_first", fmt::to_string(options.divide_first));
}

}  // namespace pairgrad
