#include "triangle_multiplication.hpp"

#include "pair_inputs.hpp"

namespace pairgrad {
namespace {
constexpr std::string_view name = "TriangleMultiplication";
}

Tensor TriangleMultiplication::operator()(const Input& pair, const Tensor& mask) const {
  const Tensor present = checked_pair_mask(name, pair, options.channels, mask);
  const Tensor x = input_norm(with_tame_padding(pair, present));
  const Tensor factor = present.defined() ? unsqueeze(cast(present, x.dtype()), -1) : present;
  const auto edges = [&](int side) {
    const Tensor all = sigmoid(gates[side](x)) * projections[side](x);
    return factor.defined() ? factor * all : all;
  };
  const std::vector<Tensor> a_and_b = options.fused ? chunk(edges(0), 2, -1) : std::vector{edges(0), edges(1)};
  const Tensor triangles =
      einsum(options.direction == Direction::outgoing ? "...ikc,...jkc->...ijc" : "...kjc,...kic->...ijc", a_and_b);
  return sigmoid(gating_linear(x)) * output_projection(center_norm(triangles));
}

TriangleMultiplication::TriangleMultiplication(const TriangleMultiplicationOptions& chosen, Rng& rng)
    : options(chosen),
      input_norm(positive(name, "channels", options.channels)),
      center_norm(positive(name, "hidden", options.hidden)),
      output_projection(options.hidden, options.channels, rng,
                        {.init = final_init(options.zero_init), .bias = options.bias}),
      gating_linear(options.channels, options.channels, rng, gate_options(options.zero_init, options.bias)) {
  const Index width = options.fused ? 2 * options.hidden : options.hidden;
  for (int side = 0; side < (options.fused ? 1 : 2); ++side) {
    projections.emplace_back(options.channels, width, rng, LinearOptions{.bias = options.bias});
    gates.emplace_back(options.channels, width, rng, gate_options(options.zero_init, options.bias));
  }
}

void TriangleMultiplication::visit(Visitor& v) {
  v(options.fused ? "left_norm_input" : "layer_norm_input", input_norm);
  for (std::size_t side = 0; side < projections.size(); ++side) {
    const std::string prefix = options.fused ? "" : side == 0 ? "left_" : "right_";
    v(prefix + "projection", projections[side]);
    v(prefix + "gate", gates[side]);
  }
  v(options.fused ? "center_norm" : "center_layer_norm", center_norm);
  v("output_projection", output_projection);
  v("gating_linear", gating_linear);
  v.setting("direction", options.direction == Direction::outgoing ? "outgoing" : "incoming");
}

}  // namespace pairgrad
