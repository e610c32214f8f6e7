#include "pair_block.hpp"

#include "pair_inputs.hpp"

namespace pairgrad {
namespace {

TriangleMultiplicationOptions multiplying(const PairBlockOptions& block, Direction direction) {
  return {block.channels, block.hidden, direction, block.fused, block.zero_init, block.bias};
}

TriangleAttentionOptions attending(const PairBlockOptions& block, Node node) {
  const bool transposes = block.transpose_bias && node == Node::ending;
  return {block.channels, block.heads, node, block.zero_init, block.bias, block.attention_hidden, transposes};
}

}  // namespace

Tensor PairBlock::operator()(const Input& input, const Tensor& mask, Rng* rng) const {
  const Tensor present = checked_pair_mask("PairBlock", input, outgoing.options.channels, mask);
  Tensor pair = with_tame_padding(input, present);
  const auto multiply = [&] {
    pair += row_dropout(outgoing(pair, present), rng);
    pair += row_dropout(incoming(pair, present), rng);
  };
  if (!attention_first) multiply();
  pair += row_dropout(starting(pair, present), rng);
  pair += column_dropout(ending(pair, present), rng);
  if (attention_first) multiply();
  if (!mask_transition || !present.defined()) return pair + transition(pair);
  return pair + unsqueeze(present, -1) * transition(pair);
}

PairBlock::PairBlock(const PairBlockOptions& options, Rng& rng)
    : outgoing(multiplying(options, Direction::outgoing), rng),
      incoming(multiplying(options, Direction::incoming), rng),
      starting(attending(options, Node::starting), rng),
      ending(attending(options, Node::ending), rng),
      transition({options.channels, options.factor, options.zero_init, options.bias, options.swiglu}, rng),
      row_dropout(options.dropout, {-3}),
      column_dropout(options.dropout, {-2}),
      attention_first(options.attention_first),
      mask_transition(options.mask_transition) {}

void PairBlock::visit(Visitor& v) {
  v("triangle_multiplication_outgoing", outgoing);
  v("triangle_multiplication_incoming", incoming);
  v("triangle_attention_starting_node", starting);
  v("triangle_attention_ending_node", ending);
  v("pair_transition", transition);
  v.setting("attention_first", fmt::to_string(attention_first));
  v.setting("mask_transition", fmt::to_string(mask_transition));
}

}  // namespace pairgrad
