#include "pairgrad/framework/ops/losses.hpp"

#include "pairgrad/framework/kernels/indexing.hpp"
#include "pairgrad/framework/kernels/map.hpp"
#include "pairgrad/framework/kernels/softmax.hpp"
#include "pairgrad/framework/ops/arithmetic.hpp"
#include "pairgrad/framework/ops/creation.hpp"
#include "pairgrad/framework/ops/functions.hpp"
#include "pairgrad/framework/ops/reductions.hpp"
#include "pairgrad/framework/ops/shapes.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

// Checks the shapes, and weighs the entries of a loss.
class Weighting {
 public:
  Weighting(std::string_view name, const Shape& entries, const Tensor& targets, const Tensor& mask) : mask_(mask) {
    require(targets.shape() == entries, "{}: the targets are {}, but must be {}", name, targets.shape(), entries);
    if (!mask.defined()) return;
    require(broadcasts_to(mask.shape(), entries), "{}: the mask {} does not broadcast to {}", name, mask.shape(),
            entries);
    require(sum(mask < 0).item() == 0, "{}: the mask holds a negative weight", name);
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

// -log softmax(logits)[label] for each entry. As one operation it makes the gradient in a single pass.
Tensor surprise(const Tensor& logits, const Tensor& labels) {
  const Index classes = logits.shape()[-1];
  const Array log_p = kernels::softmax(kernels::contiguous(logits), true);
  const Array picks = kernels::checked_indices("cross_entropy", labels, classes);
  const Tensor places = arange(picks.size()) * classes + reshape(labels, {picks.size()});
  const Array picked = kernels::gather(kernels::reshape(log_p, {1, log_p.size(), 1}), places);
  return record("cross_entropy", kernels::reshape(kernels::map(std::negate<>{}, picked), picks.shape), {logits},
                [=](const Tensor& grad, auto& inputs) {
                  const auto per_entry = [&](const Array& x) {
                    return kernels::reshape(kernels::cast(x, log_p.dtype), picks.shape + Shape{1});
                  };
                  const auto rule = []<class V>(V g, V log_probability, V number, V label) {
                    const V excess = kernels::exp_of_negative(log_probability) - kernels::indicator<V>(number == label);
                    return kernels::choose(g == V(0), V(0), g * excess);
                  };
                  inputs.add(0, kernels::map(rule, per_entry(grad), log_p, kernels::cast(arange(classes), log_p.dtype),
                                             per_entry(picks)));
                });
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& mask) {
  constexpr Index most_classes = Index{1} << 24;  // float32 counts exactly up to here.
  require(logits.rank() > 0 && logits.shape()[-1] > 0 && logits.shape()[-1] <= most_classes,
          "cross_entropy: the last axis of the logits {} must hold from 1 to {} classes", logits.shape(), most_classes);
  const Weighting weighting("cross_entropy", logits.shape().before(-1), labels, mask);
  return weighting.mean_of(surprise(detail::as_float(logits), weighting.cleared(labels)));
}

Tensor binary_cross_entropy(const Tensor& logits, const Tensor& targets, const Tensor& mask) {
  const Weighting weighting("binary_cross_entropy", logits.shape(), targets, mask);
  const Tensor x = weighting.cleared(logits);
  const Tensor p = weighting.cleared(targets);
  require(sum(p < 0 || p > 1).item() == 0, "binary_cross_entropy: a target lies outside [0, 1]");
  return weighting.mean_of(p * softplus(-x) + (1 - p) * softplus(x));
}

Tensor squared_error(const Tensor& predictions, const Tensor& targets, const Tensor& mask) {
  const Weighting weighting("squared_error", predictions.shape(), targets, mask);
  return weighting.mean_of(square(weighting.cleared(detail::as_float(predictions) - targets)));
}

}  // namespace pairgrad
