#include "call_log.hpp"

#include "../autodiff/observer.hpp"
#include "arithmetic.hpp"
#include "creation.hpp"
#include "definition.hpp"

namespace pairgrad::detail {
namespace {

thread_local int open_logs = 0;

// As an operation, where the tape's `add_onto` would use a kernel.
void add_by_operation(Tensor& total, Tensor gradient) {
  total = total.defined() ? total + gradient : std::move(gradient);
}

std::vector<Tensor> constants(std::span<const Tensor> tensors) {
  std::vector<Tensor> values(tensors.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = tensors[i].array_if_defined();
  return values;
}

// For a rule that may compute in any way, so that what is recorded of it cannot be trusted. Its gradients are right,
// and differentiating them throws.
GradientRule first_order_only(GradientRule rule, std::span<const Tensor> given) {
  return [rule = std::move(rule), inputs = std::vector(given.begin(), given.end())](std::span<Tensor> grads,
                                                                                    InputGradients& to) {
    std::vector<GradientSum> sums(inputs.size());
    std::vector<Index> slots(inputs.size(), untracked);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (to.wanted(i)) sums[slots[i] = static_cast<Index>(i)] = {inputs[i].shape(), inputs[i].dtype()};
    }
    {
      std::vector<Tensor> values = constants(grads);
      const Override paused(context().recording, nullptr);
      InputGradients own(to.operation(), sums, slots);
      rule(values, own);
    }
    std::vector<Tensor> gradients(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) gradients[i] = sums[i].total;
    std::vector<Tensor> sources = inputs;
    sources.insert(sources.end(), grads.begin(), grads.end());
    forbid_higher_order(
        to.operation(),
        ", since its gradient is not declared differentiable; define it with pg::operate, and give it a "
        ".rule in pairgrad's operations",
        gradients, sources);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (gradients[i].defined()) to.add(i, gradients[i]);
    }
  };
}

// A fused rule needs what its forward function saved, so that runs again.
GradientRule by_fused_rule(const Operation& operation, std::span<const Tensor> given) {
  return [operation, inputs = std::vector(given.begin(), given.end())](std::span<Tensor> grads, InputGradients& to) {
    const std::vector<Tensor> values = constants(inputs);
    Call call{values, operation.shape};
    call.result = run_forward(operation, call);
    run_backward({}, operation.fused, grads[0], call, to);
  };
}

// The same numbers as a new tensor that depends on `leaf`, and through which outer gradients still reach `x`.
Tensor variable(const Tensor& x, Identity leaf) {
  Tensor alias = dispatch(identity("argument", x), {x});
  Origin& origin = alias.value().origin;
  if (origin.source == Source::constant) origin.source = Source::unrecorded;
  origin.depends_on.identities |= IdentitySet(leaf);
  return alias;
}

}  // namespace

// Tiles are constants, so the threads that help with them add nothing here.
class CallLog::Listener final : Observer {
 public:
  explicit Listener(CallLog& log) : log_(log) {}

 private:
  void called(const Operation& operation, std::span<const Tensor> inputs, const Tensor& result) override {
    if (!log_.varies(result)) return;
    const std::vector<Index> slots = log_.slots_of(inputs);
    log_.nodes_.push_back({operation.name,
                           slots,
                           {log_.slot_of(result)},
                           operation.rule
                               ? backward_step({.rule = operation.rule, .reads = operation.reads.given(slots)},
                                               {inputs, operation.shape}, result)
                               : first_order_only(by_fused_rule(operation, inputs), inputs)});
  }

  void recorded(std::string_view name, std::span<const Tensor> inputs, std::span<const Tensor> /*given*/,
                std::span<const Tensor> outputs, const GradientRule& rule) override {
    if (std::none_of(outputs.begin(), outputs.end(), [&](const Tensor& x) { return log_.varies(x); })) return;
    log_.nodes_.push_back(
        {std::string(name), log_.slots_of(inputs), log_.slots_of(outputs), first_order_only(rule, inputs)});
  }

  CallLog& log_;
  Override<int> counted_{open_logs, open_logs + 1};
};

CallLog::CallLog(const ListFunction& function, const std::vector<Tensor>& arguments) {
  std::vector<Tensor> variables(arguments.size());
  for (std::size_t i = 0; i < variables.size(); ++i) variables[i] = variable(arguments[i], leaf_);
  argument_slots_ = slots_of(variables);
  const Listener listener(*this);
  results_ = function(variables);
  result_slots_ = slots_of(results_);
  slots_.clear();
}

bool CallLog::is_open() { return open_logs > 0; }

Index CallLog::slot_of(const Tensor& x) {
  if (!varies(x)) return untracked;
  const auto [entry, is_new] = slots_.try_emplace(x.shared_value(), std::ssize(sums_));
  if (is_new) sums_.push_back({x.shape(), x.dtype()});
  return entry->second;
}

std::vector<Index> CallLog::slots_of(std::span<const Tensor> tensors) {
  std::vector<Index> slots(tensors.size());
  for (std::size_t i = 0; i < slots.size(); ++i) slots[i] = slot_of(tensors[i]);
  return slots;
}

std::vector<Tensor> CallLog::pull_back(std::span<const Tensor> cotangents) const {
  std::vector<GradientSum> sums = sums_;
  const auto take = [&](Index slot) { return slot == untracked ? Tensor{} : std::exchange(sums[slot].total, {}); };
  for (std::size_t i = 0; i < result_slots_.size(); ++i) {
    if (result_slots_[i] != untracked && cotangents[i].defined())
      add_by_operation(sums[result_slots_[i]].total, cotangents[i]);
  }
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    std::vector<Tensor> grads(node->outputs.size());
    std::transform(node->outputs.begin(), node->outputs.end(), grads.begin(), take);
    if (std::none_of(grads.begin(), grads.end(), std::mem_fn(&Tensor::defined))) continue;
    InputGradients inputs(node->name, sums, node->inputs, add_by_operation);
    node->rule(grads, inputs);
  }
  std::vector<Tensor> gradients;
  gradients.reserve(argument_slots_.size());
  for (const Index slot : argument_slots_) {
    gradients.push_back(sums[slot].total.defined() ? take(slot) : zeros(sums[slot].shape, sums[slot].dtype));
  }
  // A gradient that is left over has reached a tensor whose making was not seen.
  require_unbroken_path(
      std::none_of(sums.begin(), sums.end(), [](const GradientSum& sum) { return sum.total.defined(); }));
  return gradients;
}

Operation::Rule rule_of(std::function<Tensor(std::span<const Tensor>)> formula) {
  return [formula = std::move(formula)](const Tensor& g, const Call& call, InputGradients& inputs) {
    std::vector<std::size_t> wanted;
    std::vector<Tensor> arguments;
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      if (!inputs.wanted(i)) continue;
      wanted.push_back(i);
      arguments.push_back(call.inputs[i]);
    }
    const auto of_wanted = [&](const std::vector<Tensor>& variables) {
      std::vector<Tensor> all(call.inputs.begin(), call.inputs.end());
      for (std::size_t k = 0; k < wanted.size(); ++k) all[wanted[k]] = variables[k];
      return std::vector{formula(all)};
    };
    const std::vector<Tensor> gradients = CallLog(of_wanted, arguments).pull_back({&g, 1});
    for (std::size_t k = 0; k < wanted.size(); ++k) inputs.add(wanted[k], gradients[k]);
  };
}

void require_unbroken_path(bool is_unbroken) {
  require(
      is_unbroken,
      "grad: the function's result depends on its argument through another thread, a Tape of its own, or a tensor "
      "that left recompute without being returned, so a term would be missing; use pg::grad in place of a Tape, and "
      "stay on one thread, or, for a constant, use stop_gradient");
}

}  // namespace pairgrad::detail
