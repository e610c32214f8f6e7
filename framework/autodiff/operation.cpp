#include "operation.hpp"

#include "../planner/deferred.hpp"
#include "recording.hpp"

namespace pairgrad {
namespace {

bool is_worth_deferring(const Operation& operation, std::span<const Tensor> inputs, bool inputs_wait) {
  const Context& scopes = context();
  if (scopes.at_once || !(inputs_wait || scopes.tiling.rows > 0 || is_large(operation, inputs))) return false;
  return operation.shape.elements() > 0 &&
         std::none_of(inputs.begin(), inputs.end(), [](const Tensor& x) { return x.defined() && x.size() == 0; });
}

std::string labels_of(std::string_view term, const Shape& shape, bool declared) {
  if (term.starts_with("...")) term.remove_prefix(3);
  std::string labels(shape.rank(), Labels::whole);
  for (int axis = 0; axis < shape.rank() && declared; ++axis) {
    const Index place = std::ssize(term) - shape.rank() + axis;
    const char label = place < 0 ? static_cast<char>('0' - place) : term[place];
    if (shape[axis] != 1 && (label < 'A' || label > 'Z')) labels[axis] = label;
  }
  return labels;
}

}  // namespace

Labels::Labels(const Operation& operation, std::span<const Tensor> tensors) {
  const std::size_t arrow = operation.axes.find("->");
  const bool declared = arrow != std::string::npos;
  std::string_view terms = std::string_view(operation.axes).substr(0, arrow);
  for (const Tensor& x : tensors) {
    const std::size_t comma = terms.find(',');
    inputs.push_back(x.defined() ? labels_of(terms.substr(0, comma), x.shape(), declared) : "");
    if (comma != std::string::npos) terms.remove_prefix(comma + 1);
  }
  result = labels_of(declared ? operation.axes.substr(arrow + 2) : "", operation.shape, declared);
}

Tensor run_whole(const Operation& operation, std::span<const Tensor> inputs, GradientRule* rule) {
  Call call{inputs, operation.shape};
  Tensor result = operation.forward(call);
  Observer::tell(&Observer::finished, operation.name, false, result);
  if (!rule) return result;
  // A long tape's time goes by how many allocations it holds, so a few inputs are kept within the rule.
  const auto keeping = [&](auto kept) {
    for (std::size_t i = 0; i < std::min(kept.size(), inputs.size()); ++i) {
      if (operation.reads.input(i)) kept[i] = inputs[i];
    }
    *rule = [backward = operation.backward, kept = std::move(kept), result = operation.reads.result ? result : Tensor{},
             note = std::move(call.note)](std::span<Tensor> grads, InputGradients& to) {
      kernels::Array grad = std::move(grads[0]).release();
      const Shape shape = grad.shape;
      backward(std::move(grad), {kept, shape, {}, result, note}, to);
    };
  };
  inputs.size() == 1   ? keeping(std::array<Tensor, 1>{})
  : inputs.size() == 2 ? keeping(std::array<Tensor, 2>{})
                       : keeping(std::vector<Tensor>(inputs.size()));
  return result;
}

Tensor operate(Operation&& operation, std::span<const Tensor> inputs) {
  const std::shared_ptr<Recording>& recording = Recording::current();
  bool inputs_wait = false;
  for (const Tensor& x : inputs) {
    // What another scope left waiting is run by itself, or a plan would depend on who reads it first.
    if (x.is_deferred() && x.value().guard != recording->guard) x.array();
    inputs_wait = inputs_wait || x.is_deferred();
  }
  const bool is_differentiable = operation.backward && is_float(operation.dtype);
  std::vector<Index> slots = is_differentiable ? recording->slots_of(inputs) : std::vector<Index>{};
  const bool tracked = !slots.empty();
  Tensor result;
  if (is_worth_deferring(operation, inputs, inputs_wait)) {
    result = defer(std::move(operation), inputs, std::move(slots));
  } else {
    if (inputs_wait) compute(inputs);
    GradientRule rule;
    result = run_whole(operation, inputs, tracked && recording->keeps_rules() ? &rule : nullptr);
    recording->add(operation.name, std::move(slots), {&result, 1}, std::move(rule));
    Observer::tell(&Observer::called, operation, inputs, result);
  }
  if (is_differentiable && !tracked) note_untracked(result, inputs, recording->records());
  return result;
}

}  // namespace pairgrad
