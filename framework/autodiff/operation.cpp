#include "operation.hpp"

#include "observer.hpp"
#include "recording.hpp"
#include "scheduler.hpp"

namespace pairgrad {
namespace {

// Whether the program has said that results are constants. A tape that was opened under NoGrad still records.
bool makes_constants(const Recording& recording) { return !recording.is_open() && context().no_grad; }

Tensor run_now(const Operation& operation, std::span<const Tensor> inputs, Link link, Recording& recording) {
  compute(inputs);
  Call call{inputs, operation.shape};
  Tensor result = detail::run_forward(operation, call);
  const Index slot = recording.adopt(result, link);
  if (slot != untracked && recording.keeps_rules()) {
    recording.add({operation.name, std::move(link.slots), {slot}, detail::backward_step(operation, call, result)});
  }
  Observer::tell(&Observer::called, operation, inputs, result);
  return result;
}

// The result gets its shape, type and slot now, and its numbers when something needs them.
Tensor run_later(Operation&& operation, std::span<const Tensor> inputs, Link link, Recording& recording) {
  const std::lock_guard lock(*recording.guard);
  Tensor result(std::make_shared<Value>(kernels::Array{nullptr, operation.shape, {}, operation.dtype}));
  result.value().ready = false;
  result.value().guard = recording.guard;
  const Index slot = recording.adopt(result, link);
  if (slot != untracked) recording.add({operation.name, link.slots, {slot}, nullptr});
  Observer::tell(&Observer::called, operation, inputs, result);
  context().scheduler->defer(std::move(operation), inputs, std::move(link.slots), result);
  return result;
}

Tensor run(Operation&& operation, std::span<const Tensor> inputs, Link link, Recording& recording) {
  for (const Tensor& x : inputs) {
    if (x.is_deferred() && !waits_here(x)) compute(x);
  }
  operation.reads = operation.reads.given(link.slots);
  const Context& scopes = context();
  if (scopes.scheduler && !scopes.at_once && scopes.scheduler->should_defer(operation, inputs)) {
    return run_later(std::move(operation), inputs, std::move(link), recording);
  }
  return run_now(operation, inputs, std::move(link), recording);
}

}  // namespace

Reads Reads::given(std::span<const Index> slots) const {
  if (!factors || slots.empty()) return *this;
  return *this | (slots[1] != untracked ? reads::inputs(0) : reads::nothing) |
         (slots[0] != untracked ? reads::inputs(1) : reads::nothing);
}

Tensor dispatch(Operation&& operation, std::span<const Tensor> inputs) {
  Recording& recording = *Recording::current();
  if (!is_float(operation.dtype)) return run(std::move(operation), inputs, {}, recording);
  if (!makes_constants(recording)) return run(std::move(operation), inputs, recording.link(inputs), recording);
  Tensor result = run(std::move(operation), inputs, {}, recording);
  Observer::tell(&Observer::stopping, result);
  return result;
}

Operation detail::identity(const char* name, const Tensor& x) {
  return {.name = name,
          .shape = x.shape(),
          .dtype = x.dtype(),
          .forward = [](Call& call) { return call[0]; },
          .rule = [](const Tensor& grad, const Call& /*call*/, InputGradients& inputs) { inputs.add(0, grad); },
          .reads = reads::nothing,
          .tiling = {.axes = element_wise, .is_view = true}};
}

// If `x` waits, a view keeps it waiting, so that it can still be scheduled together with what follows.
Tensor detail::constant(const Tensor& x) {
  return waits_here(x) ? run(identity("stop_gradient", x), {&x, 1}, {}, *Recording::current())
                       : Tensor(x.array_if_defined());
}

Tensor stop_gradient(const Tensor& x) {
  Tensor result = detail::constant(x);
  Observer::tell(&Observer::stopping, result);
  return result;
}

Tensor detail::unchanged(const Tensor& x) {
  const Recording& recording = *Recording::current();
  if (makes_constants(recording)) return x.is_constant() && !context().observer ? x : stop_gradient(x);
  // The program may yet watch `x` or the result, which must then be two tensors.
  const bool may_be_watched = recording.is_open() && x.defined() && is_float(x.dtype()) && !recording.tracks(x);
  return may_be_watched ? dispatch(identity("identity", x), {x}) : x;
}

void record_many(std::string_view name, std::span<Tensor> outputs, std::span<const Tensor> inputs, GradientRule rule) {
  compute(inputs);  // What made them must come earlier on the tape.
  compute(outputs);
  Recording& recording = *Recording::current();
  Link link = makes_constants(recording) ? Link{} : recording.link(inputs);
  for (const Tensor& output : outputs) {
    if (output.is_constant() || makes_constants(recording)) continue;
    // The rule has no way to give a gradient to a leaf that reached the output by none of the inputs.
    Leaves unlisted{output.origin().depends_on.identities};
    unlisted.identities -= link.depends_on.identities;
    link.missed |= unlisted;
    link.depends_on |= unlisted;
  }
  const std::vector<Tensor> given(outputs.begin(), outputs.end());
  std::vector<Index> slots;
  for (Tensor& output : outputs) {
    output = output.array_if_defined();  // However it was computed, `rule` now stands for that.
    slots.push_back(output.defined() && is_float(output.dtype()) ? recording.adopt(output, link) : untracked);
    Observer::tell(&Observer::finished, name, false, output);
  }
  Observer::tell(&Observer::recorded, name, inputs, given, outputs, rule);
  if (!link.slots.empty()) recording.add({std::string(name), link.slots, std::move(slots), std::move(rule)});
  for (Tensor& output : outputs) {
    if (makes_constants(recording)) Observer::tell(&Observer::stopping, output);
  }
}

bool is_tracked(const Tensor& x) { return Recording::current()->tracks(x); }

Tensor detail::run_forward(const Operation& operation, Call& call) {
  Tensor result = operation.forward(call);
  // It is about to be given an origin, which no other tensor must see.
  if (!result.is_constant() || result.is_deferred() || result.shared_value().use_count() > 1) result = result.array();
  Observer::tell(&Observer::finished, operation.name, false, result);
  return result;
}

void detail::run_backward(const Operation::Rule& rule, const Operation::FusedRule& fused, Tensor grad, const Call& call,
                          InputGradients& inputs) {
  if (fused) return fused(std::move(grad).release(), call, inputs);
  require(static_cast<bool>(rule), "{} has no gradient rule; give it one, or pass its result through stop_gradient",
          inputs.operation());
  rule(grad, call, inputs);
}

GradientRule detail::backward_step(const Operation& operation, const Call& call, const Tensor& result) {
  const auto keeping = [&](auto kept) -> GradientRule {
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (operation.reads.input(i)) kept[i] = call.inputs[i];
    }
    return [rule = operation.fused ? Operation::Rule{} : operation.rule, fused = operation.fused,
            kept = std::move(kept), result = operation.reads.result ? result : Tensor{},
            saved = call.saved](std::span<Tensor> grads, InputGradients& to) {
      const Shape shape = grads[0].shape();
      run_backward(rule, fused, std::move(grads[0]), {kept, shape, {}, result, saved}, to);
    };
  };
  // A long tape's time goes by how many allocations it holds, so one or two inputs are kept without a vector.
  const std::size_t count = call.inputs.size();
  return count == 1   ? keeping(std::array<Tensor, 1>{})
         : count == 2 ? keeping(std::array<Tensor, 2>{})
                      : keeping(std::vector<Tensor>(count));
}

}  // namespace pairgrad
