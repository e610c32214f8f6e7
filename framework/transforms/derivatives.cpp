#include "derivatives.hpp"

#include "../autodiff/observer.hpp"
#include "../autodiff/scheduler.hpp"
#include "../ops.hpp"
#include "../ops/call_log.hpp"

namespace pairgrad::detail {
namespace {

// Gets the results of the function, and gives their cotangents.
using Seed = std::function<Tensors(const Tensors& results)>;

// Derivatives are taken under NoGrad too. They are then constants, as any other result is.
class Differentiating {
 public:
  Tensors returned(Tensors results) const {
    for (Tensor& x : results) x = makes_constants_ ? stop_gradient(x) : x;
    return results;
  }
  // Whether something outside may differentiate the results in turn.
  bool is_watched() const { return !makes_constants_ && (Recording::current()->is_open() || CallLog::is_open()); }

 private:
  bool makes_constants_ = context().no_grad && !Recording::current()->is_open();
  Override<bool> tracing_{context().no_grad, false};
};

Tensors checked_arguments(std::string_view name, Tensors x) {
  for (Tensor& argument : x) {
    require(is_float(argument.dtype()), "{}: an argument is {}, but only float types have gradients", name,
            argument.dtype());
    argument = as_float(argument);
  }
  return x;
}

// `directions`, in the types of the tensors whose shapes they must have.
Tensors matching(std::string_view name, std::string_view noun, Tensors directions, const Tensors& tensors) {
  require(directions.size() == tensors.size(), "{}: there must be {} {}s, but there are {}", name, tensors.size(), noun,
          directions.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) continue;
    require(directions[i].shape() == tensors[i].shape(), "{}: {} {} is {}, but must be {}", name, noun, i,
            directions[i].shape(), tensors[i].shape());
    directions[i] = as_type(directions[i], tensors[i].dtype());
  }
  return directions;
}

// With nothing watching from outside, this is a tape's backward pass, on the fused kernels and without the parameters.
std::pair<Tensors, Tensors> by_recording(const ListFunction& f, const Tensors& x, const Seed& seed) {
  const auto recording = std::make_shared<Recording>(Recording::Scope{.parameters = false});
  const Override recorded(context().recording, recording);
  const Identity leaf = new_identity();
  Tensors variables;
  for (const Tensor& argument : x) {
    const Place place{recording->identity(), recording->new_slot(argument.shape(), argument.dtype())};
    variables.emplace_back(
        argument.array(),
        Origin{.source = Source::recorded, .place = place, .depends_on = argument.origin().depends_on});
    variables.back().value().origin.name(leaf);
  }
  Tensors results = f(variables);
  const Tensors cotangents = seed(results);
  Leaves depends_on = recording->link(cotangents).depends_on;
  const Link link = recording->link(results);
  require_unbroken_path(!link.missed.contains(leaf));
  depends_on |= link.depends_on;
  compute(results, Purpose::backward);
  for (std::size_t i = 0; i < link.slots.size(); ++i) {
    if (link.slots[i] != untracked) recording->add_gradient(link.slots[i], cotangents[i].array());
  }
  Observer::tell(&Observer::resumed);
  recording->unwind();

  // No tape saw these being made, so one that meets them later must know what they owe.
  depends_on.identities -= IdentitySet(leaf);
  const Origin origin{.source = depends_on.identities.empty() ? Source::constant : Source::unrecorded,
                      .depends_on = depends_on};
  Tensors gradients;
  for (const Tensor& variable : variables) {
    const Tensor total = recording->take_gradient(variable.origin().place.slot);
    gradients.emplace_back((total.defined() ? total : zeros_like(variable)).array(), origin);
  }
  return {std::move(results), std::move(gradients)};
}

std::pair<Tensors, Tensors> reverse(const ListFunction& f, const Tensors& x, const Seed& seed,
                                    bool wants_results = true) {
  const Differentiating scope;
  if (!scope.is_watched()) {
    const auto [results, gradients] = by_recording(f, x, seed);
    return {scope.returned(results), scope.returned(gradients)};
  }
  CallLog log(f, x);
  const Tensors cotangents = seed(log.results());
  if (!wants_results) log.drop_results();
  return {log.results(), log.pull_back(cotangents)};
}

Tensors ones_for_scalar(std::string_view name, const Tensors& results) {
  require(results.size() == 1, "{}: the function must return one tensor, but returns {}", name, results.size());
  require(
      results[0].size() == 1 && is_float(results[0].dtype()),
      "{}: the function must return one float, but returns {} {}; reduce that with sum or mean, or use vjp or jacobian",
      name, results[0].dtype(), results[0].shape());
  return {ones_like(results[0])};
}

Tensors gradients_alone(std::string_view name, const ListFunction& f, const Tensors& x) {
  const auto seed = [name](const Tensors& results) { return ones_for_scalar(name, results); };
  return reverse(f, x, seed, /*wants_results=*/false).second;
}

Tensors each(Tensors tensors, Tensor (*make)(const Tensor&)) {
  for (Tensor& x : tensors) x = make(as_float(x));
  return tensors;
}

}  // namespace

Tensors grad(const ListFunction& f, const Tensors& x) {
  return gradients_alone("grad", f, checked_arguments("grad", x));
}

std::pair<Tensors, Tensors> value_and_grad(const ListFunction& f, const Tensors& x) {
  return reverse(f, checked_arguments("grad", x),
                 [](const Tensors& results) { return ones_for_scalar("grad", results); });
}

std::pair<Tensors, Tensors> vjp(const ListFunction& f, const Tensors& x, const Tensors& cotangents) {
  return reverse(f, checked_arguments("vjp", x),
                 [&](const Tensors& results) { return matching("vjp", "cotangent", cotangents, results); });
}

// Pulling back is a linear map of the cotangents, u -> Jᵀu. Pulling the tangents back through that map gives J t.
std::pair<Tensors, Tensors> jvp(const ListFunction& f, const Tensors& x, const Tensors& tangents) {
  const Tensors arguments = checked_arguments("jvp", x);
  const Tensors directions = matching("jvp", "tangent", tangents, arguments);
  const Differentiating scope;
  const CallLog log(f, arguments);
  const auto pull_back = [&](const Tensors& cotangents) { return log.pull_back(cotangents); };
  const Tensors slopes = detail::vjp(pull_back, each(log.results(), ones_like), directions).second;
  return {scope.returned(log.results()), scope.returned(slopes)};
}

std::vector<Tensors> jacobian(const ListFunction& f, const Tensors& x) {
  const Tensors arguments = checked_arguments("jacobian", x);
  const Differentiating scope;
  const CallLog log(f, arguments);
  std::vector<Tensors> blocks;
  for (std::size_t i = 0; i < log.results().size(); ++i) {
    const Tensor& result = log.results()[i];
    std::vector<Tensors> rows(arguments.size());
    for (Index element = 0; element < result.size(); ++element) {
      Tensors cotangents(log.results().size());
      cotangents[i] = reshape(one_hot(tensor(element), result.size(), result.dtype()), result.shape());
      const Tensors gradients = log.pull_back(cotangents);
      compute(gradients);  // Or every row's work would wait, and hold its inputs, until the last.
      for (std::size_t k = 0; k < rows.size(); ++k) rows[k].push_back(gradients[k]);
    }
    Tensors block;
    for (std::size_t k = 0; k < rows.size(); ++k) {
      const Shape shape = result.shape() + arguments[k].shape();
      block.push_back(rows[k].empty() ? zeros(shape, arguments[k].dtype()) : reshape(stack(rows[k]), shape));
    }
    blocks.push_back(scope.returned(block));
  }
  return blocks;
}

std::vector<Tensors> hessian(const ListFunction& f, const Tensors& x) {
  const auto gradient = [&](const Tensors& at) { return gradients_alone("hessian", f, at); };
  return detail::jacobian(gradient, checked_arguments("hessian", x));
}

}  // namespace pairgrad::detail
