#include "losses.hpp"

#include "../kernels/indexing.hpp"
#include "../kernels/reduce.hpp"
#include "../kernels/softmax.hpp"
#include "arithmetic.hpp"
#include "creation.hpp"
#include "definition.hpp"
#include "functions.hpp"
#include "indexing.hpp"
#include "masks.hpp"
#include "reductions.hpp"
#include "shapes.hpp"

namespace pairgrad {
namespace {

using kernels::Array;
using kernels::Formula;
using kernels::map_over;

// Checks the shapes, and weighs the entries of a loss.
class Weighting {
 public:
  Weighting(std::string_view name, const Shape& entries, const Tensor& targets, const Tensor& mask) : mask_(mask) {
    require(targets.shape() == entries, "{}: the targets are {}, but must be {}", name, targets.shape(), entries);
    if (!mask.defined()) return;
    require_same_axes(name, "mask", mask, entries);
    require(any(mask < 0).item() == 0, "{}: the mask holds a negative weight", name);
  }

  // Padding often holds -1 or NaN, which multiplying by zero would not remove.
  Tensor cleared(const Tensor& x) const { return mask_.defined() ? where(mask_, x, 0) : x; }

  Tensor mean_of(const Tensor& losses) const {
    if (!mask_.defined()) return sum(losses) / std::max<Index>(1, losses.size());
    const Tensor weights = broadcast_to(cast(mask_, losses.dtype()), losses.shape());
    const Tensor total = sum(weights);
    return sum(cleared(losses) * weights) / where(total, total, 1);
  }

 private:
  Tensor mask_;
};

// The numbers of the classes, and each entry's label, as floats that broadcast to the logits.
std::array<Array, 2> classes_and_labels(const Array& logits, const Array& labels) {
  return {kernels::cast(arange(logits.shape[-1]), logits.dtype),
          kernels::reshape(kernels::cast(labels, logits.dtype), labels.shape + Shape{1})};
}

// -log softmax(logits)[label] for each entry. As one operation it keeps nothing but the logits.
Tensor surprise(const Tensor& logits, const Tensor& labels) {
  kernels::check_indices("cross_entropy", labels, logits.shape()[-1]);
  const auto forward = [](Call& call) {
    const auto [numbers, label] = classes_and_labels(call[0], call[1]);
    const Array picked =
        map_over(Formula::surprise, kernels::softmax(kernels::contiguous(call[0]), true), numbers, label);
    return kernels::reshape(kernels::sum(picked, {picked.rank() - 1}), call.shape);
  };
  const auto rule = [](const Tensor& g, const Call& call, InputGradients& inputs) {
    const Tensor& x = call.inputs[0];
    const Tensor weight = unsqueeze(g, -1);
    // An entry that the loss leaves out may hold a NaN, which its weight of zero would not remove.
    const Tensor is_junk = weight == 0 && isnan(sum(softmax(detail::constant(x)), -1, true));
    inputs.add(0, weight * (softmax(where(is_junk, 0, x)) - one_hot(call.inputs[1], x.shape()[-1], x.dtype())));
  };
  const auto fused = [](const Array& grad, const Call& call, InputGradients& inputs) {
    const auto [numbers, label] = classes_and_labels(call[0], call[1]);
    inputs.add(0, map_over(Formula::surprise_gradient, kernels::softmax(kernels::contiguous(call[0]), false),
                           kernels::reshape(grad, label.shape), numbers, label));
  };
  return dispatch({.name = "cross_entropy",
                   .shape = labels.shape(),
                   .dtype = logits.dtype(),
                   .forward = forward,
                   .rule = rule,
                   .fused = fused,
                   .reads = reads::all_inputs,
                   .tiling = {"...C,...->..."}},
                  {logits, labels});
}

// p softplus(-x) + (1 - p) softplus(x) for each entry. A certain and right answer costs nothing, where that formula
// gives zero times infinity.
Tensor logistic_loss(const Tensor& targets, const Tensor& logits) {
  static const auto by_target = [](const Tensor& g, const Tensor& p, const Tensor& x) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    return -g * where((p == 0 && x == -infinity) || (p == 1 && x == infinity), 0, x);
  };
  const auto rule = [](const Tensor& g, const Call& call, InputGradients& inputs) {
    const Tensor &p = call.inputs[0], &x = call.inputs[1];
    if (inputs.wanted(0)) inputs.add(0, by_target(g, p, x));
    if (inputs.wanted(1)) inputs.add(1, g * ((1 - p) * sigmoid(x) - p * sigmoid(-x)));
  };
  const auto fused = [](Array g, const Call& call, InputGradients& inputs) {
    if (inputs.wanted(0)) inputs.add(0, by_target(g, call[0], call[1]));
    if (inputs.wanted(1)) inputs.add(1, map_over(Formula::logistic_loss_gradient, std::move(g), call[0], call[1]));
  };
  return dispatch(
      {.name = "binary_cross_entropy",
       .shape = logits.shape(),
       .dtype = logits.dtype(),
       .forward = [](Call& call) { return detail::map_result(call, Formula::logistic_loss, call[0], call[1]); },
       .rule = rule,
       .fused = fused,
       .reads = reads::all_inputs,
       .tiling = {element_wise}},
      {targets, logits});
}

// p log q, which is 0 for a class that both rule out.
Tensor weighted_logs(const Tensor& probabilities, const Tensor& logs) {
  const auto rule = [](const Tensor& g, const Call& call, InputGradients& inputs) {
    const Tensor &p = call.inputs[0], &log_q = call.inputs[1];
    if (inputs.wanted(0))
      inputs.add(0, g * where(p == 0 && log_q == -std::numeric_limits<double>::infinity(), 0, log_q));
    if (inputs.wanted(1)) inputs.add(1, g * p);
  };
  return dispatch(
      {.name = "cross_entropy",
       .shape = logs.shape(),
       .dtype = logs.dtype(),
       .forward = [](Call& call) { return detail::map_result(call, Formula::weighted_log, call[0], call[1]); },
       .rule = rule,
       .reads = reads::factors | reads::inputs(0),
       .tiling = {element_wise}},
      {probabilities, logs});
}

// p (p - 1) is positive just outside [0, 1]. A NaN passes, and makes the loss one.
bool are_probabilities(const Tensor& values) {
  const Tensor p = detail::as_float(detail::constant(values));
  return any(p * (p - 1) > 0).item() == 0;
}

Tensor soft_cross_entropy(const Tensor& logits, const Tensor& probabilities, const Tensor& mask) {
  require(probabilities.shape() == logits.shape(), "cross_entropy: the probabilities are {}, but must be {}",
          probabilities.shape(), logits.shape());
  const Weighting weighting("cross_entropy", logits.shape().before(-1), select(probabilities, -1, 0), mask);
  const auto cleared = [&](const Tensor& x) { return mask.defined() ? where(unsqueeze(mask, -1), x, 0) : x; };
  const Tensor p = cleared(probabilities);
  require(are_probabilities(p), "cross_entropy: a probability lies outside [0, 1]");
  const Tensor log_q = log_softmax(cleared(logits));
  const DType dtype = std::max(p.dtype(), log_q.dtype());
  return weighting.mean_of(-sum(weighted_logs(detail::as_type(p, dtype), detail::as_type(log_q, dtype)), -1));
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& mask) {
  constexpr Index most_classes = Index{1} << 24;  // float32 counts exactly up to here.
  require(logits.rank() > 0 && logits.shape()[-1] > 0 && logits.shape()[-1] <= most_classes,
          "cross_entropy: the last axis of the logits {} must hold from 1 to {} classes", logits.shape(), most_classes);
  if (is_float(labels.dtype()) && labels.rank() == logits.rank()) return soft_cross_entropy(logits, labels, mask);
  require(labels.shape() != logits.shape(), "cross_entropy: one-hot labels {} must be floats; convert them with cast",
          labels.shape());
  const Weighting weighting("cross_entropy", logits.shape().before(-1), labels, mask);
  return weighting.mean_of(surprise(detail::as_float(logits), weighting.cleared(labels)));
}

Tensor binary_cross_entropy(const Tensor& logits, const Tensor& targets, const Tensor& mask) {
  const Weighting weighting("binary_cross_entropy", logits.shape(), targets, mask);
  const Tensor p = weighting.cleared(targets);
  require(are_probabilities(p), "binary_cross_entropy: a target lies outside [0, 1]");
  const DType dtype = std::max({DType::float32, logits.dtype(), p.dtype()});
  return weighting.mean_of(logistic_loss(detail::as_type(p, dtype), detail::as_type(weighting.cleared(logits), dtype)));
}

Tensor squared_error(const Tensor& predictions, const Tensor& targets, const Tensor& mask) {
  const Weighting weighting("squared_error", predictions.shape(), targets, mask);
  const Tensor errors = weighting.cleared(detail::as_float(predictions) - targets);
  if (mask.defined()) return weighting.mean_of(square(errors));
  return cast(detail::sum_of_squares(errors, {}, false) / std::max<Index>(1, errors.size()), errors.dtype());
}

Tensor l1_loss(const Tensor& predictions, const Tensor& targets, const Tensor& mask) {
  const Weighting weighting("l1_loss", predictions.shape(), targets, mask);
  return weighting.mean_of(abs(weighting.cleared(detail::as_float(predictions) - targets)));
}

}  // namespace pairgrad
