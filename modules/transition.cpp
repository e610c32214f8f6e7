#include "transition.hpp"

namespace pairgrad {

Transition::Transition(const TransitionOptions& options, Rng& rng)
    : input_layer_norm(positive("Transition", "channels", options.channels)),
      transition1(options.channels,
                  Shape{positive("Transition", "factor", options.factor), options.channels}.elements(), rng,
                  {.init = Init::relu, .bias = options.bias}),
      transition2(options.factor * options.channels, options.channels, rng,
                  {.init = final_init(options.zero_init), .bias = options.bias}) {
  if (options.swiglu) {
    swiglu_gate.emplace(options.channels, options.factor * options.channels, rng,
                        LinearOptions{Init::relu, options.bias});
  }
}

void Transition::visit(Visitor& v) {
  v("input_layer_norm", input_layer_norm);
  v("transition1", transition1);
  v("transition2", transition2);
  v("swiglu_gate", swiglu_gate);
}

Tensor Transition::operator()(const Input& x) const {
  const Tensor normed = input_layer_norm(x);
  return transition2(swiglu_gate ? silu((*swiglu_gate)(normed)) * transition1(normed) : relu(transition1(normed)));
}

}  // namespace pairgrad
