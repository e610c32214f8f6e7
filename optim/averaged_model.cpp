#include "averaged_model.hpp"

#include "../framework/kernels/updates.hpp"

namespace pairgrad {

void detail::require_decay(std::string_view name, double decay) {
  require(decay >= 0 && decay < 1, "{} must be at least 0 and below 1, but is {}", name, decay);
}

void detail::update_average(const MutableMembers& average, const Members& model, double decay, Index count) {
  require(average.size() == model.size(), "AveragedModel: the model has {} members, but the average {}", model.size(),
          average.size());
  for (std::size_t i = 0; i < model.size(); ++i) {
    const Parameter *own = average[i].parameter, *other = model[i].parameter;
    require(average[i].path == model[i].path &&
                (own && other ? own->shape() == other->shape() && own->dtype() == other->dtype() : own == other),
            "AveragedModel: the model's {} does not match the average's {} in name, shape or type", model[i].path,
            average[i].path);
  }
  std::set<Identity> seen;  // A tied parameter moves once.
  for (std::size_t i = 0; i < model.size(); ++i) {
    const Member& member = average[i];
    const Tensor value = model[i].value();
    if (member.constant) {
      *member.constant = value;
    } else if (count == 0) {
      member.parameter->assign(value);
    } else if (seen.insert(member.parameter->identity()).second) {
      member.parameter->modify([&](kernels::Array& mean) {
        // Weights that have never moved, such as frozen ones, go on sharing their memory with the model.
        if (mean.memory != value.array().memory) kernels::move_towards(value, 1 - decay, mean);
      });
    }
  }
}

}  // namespace pairgrad
