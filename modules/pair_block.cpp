#include "pairgrad/modules/pair_block.hpp"

namespace pairgrad {
namespace {

TriangleMultiplicationOptions multiplying(const PairBlockOptions& block, Direction direction) {
  return {block.channels, block.hidden, direction, block.fused, block.zero_init};
}

}  // namespace

Tensor PairBlock::operator()(const Input& input, const Tensor& mask, Rng* rng) const {
  Tensor pair = input;
  const auto multiply = [&] {
    pair += row_dropout(outgoing(pair, mask), rng);
    pair += row_dropout(incoming(pair, mask), rng);
  };
  if (!attention_first) multiply();
  pair += row_dropout(starting(pair, mask), rng);
  pair += column_dropout(ending(pair, mask), rng);
  if (attention_first) multiply();
  return pair + transition(pair);
}

PairBlock::PairBlock(const PairBlockOptions& options, Rng& rng)
    : outgoing(multiplying(options, Direction::outgoing), rng),
      incoming(multiplying(options, Direction::incoming), rng),
      starting({options.channels, options.heads, Node::starting, options.zero_init}, rng),
      ending({options.channels, options.heads, Node::ending, options.zero_init}, rng),
      transition({options.channels, options.factor, options.zero_init}, rng),
      row_dropout(options.dropout, {-3}),
      column_dropout(options.dropout, {-2}),
      attention_first(options.attention_first) {}

void PairBlock::visit(Visitor& v) {
  v("triangle_multiplication_outgoing", outgoing);
  v("triangle_multiplication_incoming", incoming);
  v("triangle_attention_starting_node", starting);
  v("triangle_attention_ending_node", ending);
  v("pair_transition", transition);
  v.setting("attention_first", fmt::to_string(attention_first));
}

}  // namespace pairgrad
