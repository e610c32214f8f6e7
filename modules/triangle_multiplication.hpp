#pragma once

#include "layer_norm.hpp"
#include "linear.hpp"

namespace pairgrad {

/// Which two edges of the triangle ijk update the edge ij: ik and jk, or ki and kj.
enum class Direction { outgoing, incoming };

struct TriangleMultiplicationOptions {
  Index channels = 0;
  Index hidden = channels;
  Direction direction = Direction::outgoing;
  bool fused = false;  ///< Hold the left and right weights side by side, as AlphaFold-Multimer 2.3 does.
  bool zero_init = true;
  bool bias = true;  ///< Of the six linear layers
};

/// AlphaFold's algorithms 11 and 12: pair [..., N, N, channels] and mask [..., N, N] -> the pair's update.
struct TriangleMultiplication {
  TriangleMultiplicationOptions options;
  LayerNorm input_norm;
  std::vector<Linear> projections;  ///< Left and right, or one of twice the width if fused
  std::vector<Linear> gates;        ///< Likewise
  LayerNorm center_norm;
  Linear output_projection;
  Linear gating_linear;

  TriangleMultiplication(const TriangleMultiplicationOptions& chosen, Rng& rng);
  void visit(Visitor& v);
  Tensor operator()(const Input& pair, const Tensor& mask = {}) const;
};

}  // namespace pairgrad
