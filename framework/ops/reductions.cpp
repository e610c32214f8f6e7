#include "reductions.hpp"

#include "../autodiff/scheduler.hpp"
#include "../kernels/reduce.hpp"
#include "../kernels/softmax.hpp"
#include "arithmetic.hpp"
#include "creation.hpp"
#include "definition.hpp"
#include "functions.hpp"
#include "shapes.hpp"

namespace pairgrad {
namespace {

using kernels::Array;

struct Reduction {
  Axes axes;
  Shape result;
  Index count = 1;
  std::string summed_axes;  // As an operation declares them
  std::string whole_axes;   // The same, if the reduced axes may not be cut

  Reduction(std::string_view name, const Shape& shape, const Over& over, bool keep_axes) {
    Axes named;
    for (const Index axis : over.axes.value_or(Axes{})) named.push_back(checked_axis(name, shape, axis));
    std::string input = detail::letters(shape.rank());
    std::string output;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const auto mentions = over.axes ? std::count(named.begin(), named.end(), axis) : 1;
      require(mentions <= 1, "{}: axis {} of {} is named twice", name, axis, shape);
      if (mentions == 1) {
        axes.push_back(axis);
        count *= shape[axis];
        input[axis] = 'A';
      }
      if (mentions == 1 && !keep_axes) continue;
      result.push_back(mentions == 1 ? 1 : shape[axis]);
      output += input[axis];
    }
    summed_axes = detail::letters(shape.rank()) + "->" + output;
    whole_axes = input + "->" + output;
  }
};

// With size 1 along the reduced axes.
Shape reduced(Shape shape, const Axes& axes) {
  for (const Index axis : axes) shape[static_cast<int>(axis)] = 1;
  return shape;
}

// The elements that equal the largest share its gradient evenly.
Tensor hits_of(const Tensor& x, const Tensor& top) { return cast(x == top, x.dtype()); }

// For tiles that cut the reduced axes, which see neither the largest value nor how many share it. So those are found
// first, and this operation only passes the gradient on.
Tensor largest_in_passes(const char* name, const Tensor& x, const Tensor& top, const Reduction& reduction) {
  const auto rule = [](const Tensor& g, const Call& call, InputGradients& inputs) {
    inputs.add(0, hits_of(call.inputs[0], call.inputs[1]) * (reshape(g, call.inputs[1].shape()) / call.inputs[2]));
  };
  return dispatch({.name = name,
                   .shape = reduction.result,
                   .dtype = x.dtype(),
                   .forward = [](Call& call) { return kernels::reshape(call[1], call.shape); },
                   .rule = rule,
                   .reads = reads::all_inputs,
                   .tiling = {.axes = reduction.summed_axes, .takes_maximum = true}},
                  {x, top, sum(hits_of(x, top), reduction.axes, true)});
}

Tensor largest(const char* name, const Tensor& x, const Over& over, bool keep_axes) {
  const Reduction reduction(name, x.shape(), over, keep_axes);
  require(reduction.count > 0, "{}: shape {} has no values to choose from", name, x.shape());
  const Axes& axes = reduction.axes;
  // The rule needs the reduced axes whole. That will not do if they alone are too large for the cache.
  if (is_tracked(x) && waits_here(x) && reduction.count > Index{1} << 20) {
    return largest_in_passes(name, x, largest(name, detail::constant(x), axes, true), reduction);
  }
  const auto forward = [axes](Call& call) { return kernels::reshape(kernels::max(call[0], axes), call.shape); };
  const auto rule = [axes](const Tensor& g, const Call& call, InputGradients& inputs) {
    const Shape kept = reduced(inputs.shape(0), axes);
    const Tensor hits = hits_of(call.inputs[0], reshape(call.result, kept));
    inputs.add(0, hits * (reshape(g, kept) / sum(hits, axes, true)));
  };
  const auto fused = [axes](const Array& g, const Call& call, InputGradients& inputs) {
    const Shape kept = reduced(inputs.shape(0), axes);
    inputs.add(0, kernels::max_backward(kernels::reshape(g, kept), kernels::reshape(call.result, kept), call[0], axes));
  };
  return dispatch(
      {.name = name,
       .shape = reduction.result,
       .dtype = x.dtype(),
       .forward = forward,
       .rule = rule,
       .fused = fused,
       .tiling = {.axes = is_tracked(x) ? reduction.whole_axes : reduction.summed_axes, .takes_maximum = true}},
      {x});
}

Tensor first_largest(const char* name, const Tensor& x, int axis) {
  const Reduction reduction(name, x.shape(), axis, false);
  require(reduction.count > 0, "{}: shape {} has no values to choose from", name, x.shape());
  const auto forward = [axis = static_cast<int>(reduction.axes[0])](Call& call) {
    return kernels::reshape(kernels::argmax(call[0], axis), call.shape);
  };
  return dispatch({.name = name,
                   .shape = reduction.result,
                   .dtype = DType::int64,
                   .forward = forward,
                   .tiling = {reduction.whole_axes}},
                  {x});
}

// Each value counts in every later sum, so the gradient is the running sum from the other end.
Tensor running_sums(const Tensor& x, int axis, bool backwards) {
  const auto rule = [=](const Tensor& g, const Call& /*call*/, InputGradients& inputs) {
    inputs.add(0, running_sums(g, axis, !backwards));
  };
  return dispatch({.name = "cumsum",
                   .shape = x.shape(),
                   .dtype = x.dtype(),
                   .forward = [=](Call& call) { return kernels::cumsum(call[0], axis, backwards); },
                   .rule = rule,
                   .reads = reads::nothing,
                   .tiling = {detail::whole_along(axis, x.rank())}},
                  {x});
}

Tensor any_of(const char* name, const Tensor& x, const Over& over, bool keep_axes) {
  const Reduction reduction(name, x.shape(), over, keep_axes);
  return reduction.count == 0 ? zeros(reduction.result, DType::boolean)
                              : largest(name, cast(x, DType::boolean), over, keep_axes);
}

Tensor softmax_along(const char* name, const Tensor& logits, int axis, bool take_log) {
  const Tensor x = detail::as_float(logits);
  axis = checked_axis(name, x.shape(), axis);
  const auto as_rows = [axis](const Array& values) {
    return kernels::contiguous(kernels::transpose(values, axis, -1));
  };
  const auto forward = [=](Call& call) {
    return kernels::transpose(kernels::softmax(as_rows(call[0]), take_log), axis, -1);
  };
  const auto rule = [=](const Tensor& g, const Call& call, InputGradients& inputs) {
    const Tensor& y = call.result;
    inputs.add(0, take_log ? g - exp(y) * sum(g, axis, true) : y * (g - sum(g * y, axis, true)));
  };
  const auto fused = [=](Array grad, const Call& call, InputGradients& inputs) {
    grad = as_rows(grad);
    grad = kernels::softmax_backward(std::move(grad), as_rows(call.result), take_log);
    inputs.add(0, kernels::transpose(std::move(grad), axis, -1));
  };
  return dispatch({.name = name,
                   .shape = x.shape(),
                   .dtype = x.dtype(),
                   .forward = forward,
                   .rule = rule,
                   .fused = fused,
                   .reads = reads::result,
                   .tiling = {detail::whole_along(axis, x.rank())}},
                  {x});
}

}  // namespace

Tensor sum(const Tensor& x, const Over& over, Flag keep_axes) {
  const Reduction reduction("sum", x.shape(), over, keep_axes);
  const Axes& axes = reduction.axes;
  const auto forward = [axes](Call& call) { return kernels::reshape(kernels::sum(call[0], axes), call.shape); };
  const auto rule = [axes](const Tensor& g, const Call& /*call*/, InputGradients& inputs) {
    inputs.add(0, broadcast_to(reshape(g, reduced(inputs.shape(0), axes)), inputs.shape(0)));
  };
  return dispatch({.name = "sum",
                   .shape = reduction.result,
                   .dtype = std::max(x.dtype(), DType::int64),
                   .forward = forward,
                   .rule = rule,
                   .reads = reads::nothing,
                   .tiling = {reduction.summed_axes}},
                  {x});
}

Tensor detail::sum_of_squares(const Tensor& x, const Over& over, bool keep_axes) {
  const Reduction reduction("sum_of_squares", x.shape(), over, keep_axes);
  const Axes& axes = reduction.axes;
  // The gradient of the squares has their range, so it too may need float64 where its product with `x` does not.
  const auto rule = [axes](const Tensor& g, const Call& call, InputGradients& inputs) {
    inputs.add(0, cast(call.inputs[0] * (2 * reshape(g, reduced(inputs.shape(0), axes))), call.inputs[0].dtype()));
  };
  const auto fused = [axes](const Array& g, const Call& call, InputGradients& inputs) {
    inputs.add(0, kernels::sum_of_squares_backward(kernels::reshape(g, reduced(inputs.shape(0), axes)), call[0]));
  };
  return dispatch(
      {.name = "sum_of_squares",
       .shape = reduction.result,
       .dtype = DType::float64,
       .forward = [axes](Call& call) { return kernels::reshape(kernels::sum_of_squares(call[0], axes), call.shape); },
       .rule = rule,
       .fused = fused,
       .reads = reads::inputs(0),
       .tiling = {reduction.summed_axes}},
      {as_float(x)});
}

Tensor mean(const Tensor& x, const Over& over, Flag keep_axes) {
  const Index count = Reduction("mean", x.shape(), over, keep_axes).count;
  return sum(x, over, keep_axes) / count;
}

Tensor max(const Tensor& x, const Over& over, Flag keep_axes) { return largest("max", x, over, keep_axes); }

Tensor min(const Tensor& x, const Over& over, Flag keep_axes) {
  return cast(-largest("min", -x, over, keep_axes), x.dtype());
}

Tensor logsumexp(const Tensor& x, const Over& over, Flag keep_axes) {
  const Reduction reduction("logsumexp", x.shape(), over, keep_axes);
  const Tensor values = detail::as_float(x);
  if (reduction.count == 0) return log(sum(values, over, keep_axes));
  const Tensor top = max(detail::constant(values), over, true);
  const Tensor shift = where(isnan(top * 0), 0, top);
  const Tensor total = sum(exp(values - shift), over, true);
  // A row of minus infinity, as padding may be, gets a gradient of 0.
  return reshape(where(total, log(where(total, total, 1)) + shift, top), reduction.result);
}

Tensor any(const Tensor& x, const Over& over, Flag keep_axes) { return any_of("any", x, over, keep_axes); }

Tensor all(const Tensor& x, const Over& over, Flag keep_axes) { return !any_of("all", !x, over, keep_axes); }

Tensor sum_to(const Tensor& x, const Shape& shape) {
  require(broadcasts_to(shape, x.shape()), "sum_to: {} does not broadcast to {}", shape, x.shape());
  if (x.shape() == shape && x.dtype() != DType::boolean) return detail::unchanged(x);
  Axes repeated;
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (axis < -shape.rank() || shape[axis] == 1) repeated.push_back(axis);
  }
  return reshape(sum(x, repeated), shape);
}

Tensor cumsum(const Tensor& x, Axis axis) {
  return running_sums(detail::as_type(x, std::max(x.dtype(), DType::int64)), checked_axis("cumsum", x.shape(), axis),
                      false);
}

Tensor argmax(const Tensor& x, Axis axis) { return first_largest("argmax", x, axis); }

Tensor argmin(const Tensor& x, Axis axis) { return first_largest("argmin", -detail::constant(x), axis); }

Tensor softmax(const Tensor& logits, Axis axis) { return softmax_along("softmax", logits, axis, false); }

Tensor log_softmax(const Tensor& logits, Axis axis) { return softmax_along("log_softmax", logits, axis, true); }

}  // namespace pairgrad
