#include "pairgrad/framework/ops/reductions.hpp"

#include "pairgrad/framework/kernels/map.hpp"
#include "pairgrad/framework/kernels/reduce.hpp"
#include "pairgrad/framework/kernels/softmax.hpp"
#include "pairgrad/framework/ops/arithmetic.hpp"
#include "pairgrad/framework/ops/creation.hpp"
#include "pairgrad/framework/ops/shapes.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {
namespace {

using kernels::Array;
using kernels::map;

struct Reduction {
  Axes axes;
  Shape kept;  // With the reduced axes at size 1
  Shape result;
  Index count = 1;

  Reduction(std::string_view name, const Shape& shape, const Over& over, bool keep_axes) : kept(shape) {
    Axes named;
    for (const Index axis : over.axes.value_or(Axes{})) named.push_back(checked_axis(name, shape, axis));
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const auto mentions = over.axes ? std::count(named.begin(), named.end(), axis) : 1;
      require(mentions <= 1, "{}: axis {} of {} is named twice", name, axis, shape);
      if (mentions == 1) {
        axes.push_back(axis);
        count *= std::exchange(kept[axis], 1);
      }
      if (mentions == 0 || keep_axes) result.push_back(kept[axis]);
    }
  }
};

Tensor countable(const Tensor& x) { return x.dtype() == DType::boolean ? cast(x, DType::int64) : x; }

Tensor largest(std::string_view name, const Tensor& input, const Over& over, bool keep_axes) {
  const Tensor x = countable(input);
  const Reduction reduction(name, x.shape(), over, keep_axes);
  require(reduction.count > 0, "{}: shape {} has no values to choose from", name, x.shape());
  const Array top = kernels::max(x, reduction.axes);
  return record(name, kernels::reshape(top, reduction.result), {x}, [=](const Tensor& grad, auto& inputs) {
    const Array hits = map([]<class V>(V a, V b) { return kernels::indicator<V>(a == b); }, x, top);
    const Array share = map(std::divides<>{}, kernels::reshape(grad, top.shape), kernels::sum(hits, reduction.axes));
    inputs.add(0, map(std::multiplies<>{}, hits, share));
  });
}

Array softmax_along(const Tensor& x, int axis, bool take_log) {
  return kernels::transpose(kernels::softmax(kernels::contiguous(kernels::transpose(x, axis, -1)), take_log), axis, -1);
}

}  // namespace

Tensor sum(const Tensor& x, const Over& over, bool keep_axes) {
  const Reduction reduction("sum", x.shape(), over, keep_axes);
  return record("sum", kernels::reshape(kernels::sum(countable(x), reduction.axes), reduction.result), {x},
                [kept = reduction.kept, shape = x.shape()](const Tensor& grad, auto& inputs) {
                  inputs.add(0, kernels::broadcast(kernels::reshape(grad, kept), shape));
                });
}

Tensor mean(const Tensor& x, const Over& over, bool keep_axes) {
  const Index count = Reduction("mean", x.shape(), over, keep_axes).count;
  return sum(x, over, keep_axes) / count;
}

Tensor max(const Tensor& x, const Over& over, bool keep_axes) {
  return cast(largest("max", x, over, keep_axes), x.dtype());
}

Tensor min(const Tensor& x, const Over& over, bool keep_axes) {
  return cast(-largest("min", -x, over, keep_axes), x.dtype());
}

Tensor argmax(const Tensor& x, int axis) {
  const Tensor values = stop_gradient(x);
  const Tensor is_nan = values != values;  // NOLINT(misc-redundant-expression)
  const Tensor is_top = values == largest("argmax", values, axis, true) || is_nan;
  const Index count = x.shape()[axis];
  return min(transpose(where(transpose(is_top, axis, -1), arange(count), count), axis, -1), axis);
}

Tensor softmax(const Tensor& logits, int axis) {
  const Tensor x = detail::as_float(logits);
  axis = checked_axis("softmax", x.shape(), axis);
  const Array y = softmax_along(x, axis, false);
  return record("softmax", y, {x}, [y, axis](const Tensor& grad, auto& inputs) {
    const Array mean = kernels::sum(map(std::multiplies<>{}, grad, y), {axis});
    inputs.add(0, map([](auto g, auto p, auto m) { return p * (g - m); }, grad, y, mean));
  });
}

Tensor log_softmax(const Tensor& logits, int axis) {
  const Tensor x = detail::as_float(logits);
  axis = checked_axis("log_softmax", x.shape(), axis);
  const Array y = softmax_along(x, axis, true);
  return record("log_softmax", y, {x}, [y, axis](const Tensor& grad, auto& inputs) {
    const auto rule = [](auto g, auto log_p, auto total) { return g - kernels::exp_of_negative(log_p) * total; };
    inputs.add(0, map(rule, grad, y, kernels::sum(grad, {axis})));
  });
}

}  // namespace pairgrad
