#include "pairgrad/modules/transition.hpp"

namespace pairgrad {

Transition::Transition(const TransitionOptions& options, Rng& rng)
    : input_layer_norm(positive("Transition", "channels", options.channels)),
      transition1(options.channels,
                  Shape{positive("Transition", "factor", options.factor), options.channels}.elements(), rng,
                  {.init = Init::relu}),
      transition2(options.factor * options.channels, options.channels, rng, {.init = final_init(options.zero_init)}) {}

void Transition::visit(Visitor& v) {
  v("input_layer_norm", input_layer_norm);
  v("transition1", transition1);
  v("transition2", transition2);
}

Tensor Transition::operator()(const Input& x) const { return transition2(relu(transition1(input_layer_norm(x)))); }

}  // namespace pairgrad
