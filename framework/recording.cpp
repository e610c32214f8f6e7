#include "pairgrad/framework/recording.hpp"

namespace pairgrad {

Recording* Recording::active() {
  Recording* recording = context().recording.get();
  return recording && !recording->closed_ ? recording : nullptr;
}

void Recording::close() {
  *this = Recording(kind_);
  closed_ = true;
}

bool Recording::tracks(Trace trace) const {
  return trace.owner == name_ || trace.owner == Trace::parameter || (kind_ != Kind::tape && trace.owner > 0);
}

Index Recording::add_slot(const Slot& slot) {
  slots_.push_back(slot);
  gradients_.emplace_back();
  return std::ssize(slots_) - 1;
}

Index Recording::slot_of(const Slot& tensor) {
  if (tensor.origin.owner == name_) return tensor.origin.slot;
  if (!tracks(tensor.origin)) {
    require(tensor.origin.owner < name_ || tensor.origin.owner % 2 == 0,
            "a tensor of shape {} left tiled or recompute without being returned, so its gradient would be lost; "
            "return it, or pass it through stop_gradient",
            tensor.shape);
    return untracked;
  }
  const auto [entry, is_new] = imports_.try_emplace(tensor.origin, std::ssize(slots_));
  if (is_new) add_slot(tensor);
  return entry->second;
}

std::vector<Index> Recording::slots_of(std::span<const Tensor> tensors) {
  std::vector<Index> slots;
  slots.reserve(tensors.size());
  for (const Tensor& x : tensors) {
    require(x.trace().owner != Trace::gradient,
            "second derivatives are not supported: to use a gradient as a constant, pass it through stop_gradient");
    slots.push_back(x.trace() == Trace{} ? untracked : slot_of({x.trace(), x.shape(), x.dtype()}));
  }
  return slots;
}

Tensor Recording::leaf(const Tensor& x, Trace shown_as) {
  const Trace own{name_, std::ssize(slots_)};
  add_slot({shown_as == Trace{} ? own : shown_as, x.shape(), x.dtype()});
  return x.traced(own);
}

void Recording::add(Node node, std::span<Tensor> outputs) {
  if (std::all_of(node.inputs.begin(), node.inputs.end(), [](Index slot) { return slot == untracked; })) return;
  node.first_output = std::ssize(slots_);
  node.outputs = std::ssize(outputs);
  for (Tensor& output : outputs) {
    if (output.defined() && is_float(output.dtype())) {
      output = leaf(output);
    } else {
      add_slot({{name_, std::ssize(slots_)}, output.defined() ? output.shape() : Shape{}, DType::boolean});
    }
  }
  if (kind_ == Kind::outline) node.rule = nullptr;
  nodes_.push_back(std::move(node));
}

const Tensor& add_onto(Tensor& total, Tensor gradient) {
  if (!gradient.defined()) return total;
  if (!total.defined()) return total = std::move(gradient);
  return total = kernels::accumulate(std::move(total).release(), std::move(gradient).release());
}

void Recording::unwind(std::size_t remaining) {
  const Override paused(context().recording, nullptr);
  for (; nodes_.size() > remaining; nodes_.pop_back()) {
    const Node& node = nodes_.back();
    const std::span<Tensor> grads = std::span(gradients_).subspan(node.first_output, node.outputs);
    if (std::none_of(grads.begin(), grads.end(), std::mem_fn(&Tensor::defined))) continue;
    InputGradients inputs(*this, node.name, node.inputs);
    node.rule(grads, inputs);
    std::fill(grads.begin(), grads.end(), Tensor{});
  }
}

}  // namespace pairgrad
