#include "operate.hpp"

#include <cstring>
#include <set>

#include "../autodiff/observer.hpp"
#include "../autodiff/scheduler.hpp"
#include "../ops.hpp"
#include "../ops/call_log.hpp"
#include "trial.hpp"

namespace pairgrad {
namespace {

using Forward = decltype(Operation::forward);

// The user's function sees its inputs as constants, with nothing recording, since the rule stands for all that it does.
// Its result should then be a constant too. If it is not, the function has read something that is owed a gradient.
Forward isolated(const Operation& operation) {
  return [name = operation.name, dtype = operation.dtype, forward = operation.forward](Call& call) {
    Context& scopes = context();
    const Override paused(scopes.recording, nullptr);
    const Override revealing(scopes.no_grad, false);
    const Override repeatable(scopes.repeatable_since, now());
    std::vector<Tensor> constants(call.inputs.size());
    for (std::size_t i = 0; i < constants.size(); ++i) constants[i] = call.inputs[i].array_if_defined();
    Call own{constants, call.shape};
    const Tensor result = forward(own);
    require(
        result.is_constant(),
        "{}: its function reads a parameter, or a tensor computed from one or from a watched tensor, which would get "
        "no gradient; make that an input, or pass it through stop_gradient",
        name);
    require(result.shape() == call.shape && result.dtype() == dtype, "{}: its result should be {} {}, but is {} {}",
            name, dtype, call.shape, result.dtype(), result.shape());
    call.saved = std::move(own.saved);
    return result.array();
  };
}

struct LeakDetector final : Observer {
  void taking_numbers(const Tensor& x) override {
    if (!x.is_constant()) has_leaked = true;
  }

  std::atomic<bool> has_leaked = false;
};

// A rule has two usual mistakes. One is to look at a tensor that was not kept for it, whose error alone would name no
// operation. The other is to compute with plain numbers, which a second derivative would take for constants.
Operation::Rule guarded(Operation::Rule rule) {
  return [rule = std::move(rule)](const Tensor& grad, const Call& call, InputGradients& inputs) {
    std::optional<LeakDetector> detector;
    if (Recording::current()->is_open() || detail::CallLog::is_open()) detector.emplace();
    try {
      rule(grad, call, inputs);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: in its rule, which has only the tensors that it .reads: {}", inputs.operation(),
                              error.what()));
    }
    require(
        !detector || !detector->has_leaked,
        "{}: its rule takes numbers out of a tensor, so a higher derivative would lack their terms; compute with the "
        "tensor, or, for a constant, pass it through stop_gradient",
        inputs.operation());
  };
}

// Even a function without captures can read a global variable. So its results for some made-up values are noted at the
// call, and compared now and then while it runs.
struct Sample {
  std::function<std::vector<double>()> take{};
  std::vector<double> at_call{};
  std::atomic<Index> runs = 0;

  void check(std::string_view name) {
    if (at_call.empty() || runs++ % 16 != 0) return;
    require(std::memcmp(take().data(), at_call.data(), at_call.size() * sizeof(double)) == 0,
            "{}: its function reads something that changed after the call; make that an input, or capture it", name);
  }
};

// `code` tells the user's functions from all others, so that each is tried only once on a thread.
Tensor checked(Operation operation, std::span<const Tensor> inputs, const std::string& code) {
  thread_local std::set<std::string> passed;
  const detail::Trial trial(operation, inputs);
  const std::string key = code + trial.signature();
  if (!passed.contains(key) && !trial.check_cuts(true)) {
    operation.tiling = {};
    return dispatch(std::move(operation), inputs);
  }
  passed.insert(key);

  const auto sample = std::make_shared<Sample>();
  const Context& scopes = context();
  if (scopes.scheduler && !scopes.at_once && scopes.scheduler->should_defer(operation, inputs)) {
    sample->take = trial.sampler();
    sample->at_call = sample->take();
  }
  operation.forward = [sample, name = operation.name, forward = operation.forward](Call& call) {
    sample->check(name);
    return forward(call);
  };
  return dispatch(std::move(operation), inputs);
}

template <class... Functions>
std::string code_of(const Functions&... functions) {
  return (std::string(functions.target_type().name()) + ...);
}

}  // namespace

Tensor operate(Operation operation, std::vector<Tensor> inputs) {
  require(static_cast<bool>(operation.forward), "{}: the operation has no forward function", operation.name);
  if (operation.forward.captures || operation.rule.captures || operation.fused.captures) operation.tiling = {};
  require(operation.tiling.summed_length == 0 || (inputs.size() >= 2 && inputs[0].defined() && inputs[1].defined()),
          "{}: summed_length is for a product of the first two inputs", operation.name);
  require(!operation.reads.factors || inputs.size() >= 2, "{}: reads::factors needs two inputs", operation.name);
  // The other hints make promises that no trial tests.
  operation.tiling = {operation.tiling.axes, operation.tiling.summed_length};
  const std::string code = code_of(operation.forward, operation.rule, operation.fused);
  operation.forward = isolated(operation);
  if (operation.rule) operation.rule = guarded(operation.rule);
  return operation.tiling.axes.empty() ? dispatch(std::move(operation), inputs)
                                       : checked(std::move(operation), inputs, code);
}

Tensor elementwise(std::string_view name, std::vector<Tensor> inputs, Function<Tensor(Elements)> forward,
                   Function<void(const Tensor&, Elements, InputGradients&)> rule) {
  require(!inputs.empty(), "{}: an element-wise operation needs an input", name);
  Operation operation{
      .name = std::string(name), .dtype = context().least_float, .reads = reads::all_inputs, .tiling = {element_wise}};
  for (const Tensor& x : inputs) {
    operation.shape = broadcast_shapes(name, operation.shape, x.shape());
    operation.dtype = std::max(operation.dtype, x.dtype());
  }
  for (Tensor& x : inputs) x = broadcast_to(cast(x, operation.dtype), operation.shape);
  const bool captures = forward.captures || rule.captures;
  const std::string code = code_of(forward, rule);
  operation.forward = [name = operation.name, forward = std::move(forward)](Call& call) {
    const Tensor y = forward(call.inputs);
    require(y.shape() == call.shape, "{}: an element-wise operation must keep the shape {}, but it gave {}", name,
            call.shape, y.shape());
    return cast(y, call.inputs[0].dtype());
  };
  operation.forward = isolated(operation);
  if (rule) {
    operation.fused = [rule = std::move(rule)](kernels::Array grad, const Call& call, InputGradients& to) {
      rule(std::move(grad), call.inputs, to);
    };
  }
  if (!captures) return checked(std::move(operation), inputs, code);
  detail::Trial(operation, inputs).check_cuts(false);
  operation.tiling = {};
  return dispatch(std::move(operation), inputs);
}

}  // namespace pairgrad
