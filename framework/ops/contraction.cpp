#include "contraction.hpp"

#include "../kernels/matmul.hpp"
#include "definition.hpp"
#include "shapes.hpp"

namespace pairgrad::detail {
namespace {

using kernels::Array;

bool has(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

struct Factor {
  const Array& array;
  const std::string& labels;
};

Shape shape_of(const std::string& some, const Shape& shape, const std::string& labels) {
  Shape sizes;
  for (const Index axis : axes_of(some, labels)) sizes.push_back(shape[static_cast<int>(axis)]);
  return sizes;
}

Array contract(const Factor& a, const Factor& b, const std::string& labels, const Shape& shape,
               const Array& into = {}) {
  const std::string rows = not_in(labels, b.labels);
  const std::string columns = not_in(labels, a.labels);
  // The product then lies in memory as nearly as it can in the order of the result.
  if (!rows.empty() && !columns.empty() && labels.find(columns.back()) < labels.find(rows.back())) {
    return contract(b, a, labels, shape, into);
  }
  const std::string batch = not_in(labels, rows + columns);
  const std::string summed = not_in(a.labels, labels);
  const auto stack_shape = [&](const Factor& x, const std::string& down, const std::string& across) {
    const auto sizes = [&](const std::string& some) { return shape_of(some, x.array.shape, x.labels); };
    return sizes(batch) + Shape{sizes(down).elements(), sizes(across).elements()};
  };
  const auto stack = [&](const Factor& x, const std::string& down, const std::string& across) {
    const Array ordered = kernels::permute(x.array, axes_of(batch + down + across, x.labels));
    return kernels::as_matrices(kernels::reshape(ordered, stack_shape(x, down, across)));
  };

  const Axes order = axes_of(batch + rows + columns, labels);
  const auto as_stack = [&](const Array& x) {
    return kernels::reshaped_view(kernels::permute(x, order), stack_shape({x, labels}, rows, columns));
  };
  const auto has_dense_rows = [&](const Array& x) {
    const std::optional<Array> view = as_stack(x);
    return view && (view->strides[-1] == 1 || view->shape[-1] == 1);
  };
  Array result = into.defined() ? into : kernels::empty(shape, a.array.dtype);
  if (!has_dense_rows(result)) result = kernels::empty_in_order(shape, a.array.dtype, order);
  kernels::matmul_into(*as_stack(result), stack(a, rows, summed), stack(b, summed, columns));
  return result;
}

// `x`, or a copy in which the rows and the columns can each be merged. Both gradients of a product need that of its
// result so.
Array as_stack_of_matrices(const Factor& x, const std::string& rows, const std::string& columns) {
  if (rows.size() < 2 && columns.size() < 2) return x.array;
  const auto sizes = [&](const std::string& some) { return shape_of(some, x.array.shape, x.labels); };
  const std::string batch = not_in(x.labels, rows + columns);
  const Axes order = axes_of(batch + (has(rows, x.labels.back()) ? columns + rows : rows + columns), x.labels);
  if (kernels::reshaped_view(kernels::permute(x.array, axes_of(batch + rows + columns, x.labels)),
                             sizes(batch) + Shape{sizes(rows).elements(), sizes(columns).elements()})) {
    return x.array;
  }
  return kernels::permute(kernels::contiguous(kernels::permute(x.array, order)), kernels::inverse(order));
}

// If the densest axis is one of the batch, neither side of the matrices is dense. Whatever computes the factor can
// store it in a better order at little cost.
Tensor with_dense_matrices(const Tensor& x, const std::string& labels, const std::string& batch) {
  return has(batch, labels.back()) ? arranged(x, axes_of(batch + not_in(labels, batch), labels)) : x;
}

}  // namespace

std::string also_in(std::string labels, const std::string& other) {
  std::erase_if(labels, [&](char label) { return !has(other, label); });
  return labels;
}

std::string not_in(std::string labels, const std::string& other) {
  std::erase_if(labels, [&](char label) { return has(other, label); });
  return labels;
}

Axes axes_of(const std::string& some, const std::string& labels) {
  Axes axes;
  for (const char label : some) axes.push_back(static_cast<Index>(labels.find(label)));
  return axes;
}

Tensor contraction(const Tensor& a, const std::string& of_a, const Tensor& b, const std::string& of_b,
                   const std::string& of_result) {
  const std::string all = of_a + not_in(of_b, of_a);
  const auto in_small_letters = [&](std::string labels) {
    for (char& label : labels) label = static_cast<char>('a' + all.find(label));
    return labels;
  };
  Shape shape;
  for (const char label : of_result) {
    shape.push_back((has(of_a, label) ? shape_of({label}, a.shape(), of_a) : shape_of({label}, b.shape(), of_b))[0]);
  }
  const std::string batch = also_in(also_in(of_result, of_a), of_b);
  const auto forward = [=](Call& call) {
    return contract({call[0], of_a}, {call[1], of_b}, of_result, call.shape, call.into);
  };
  // A factor's gradient is the same contraction, with the result's gradient in that factor's place.
  const auto rule = [=](const Tensor& g, const Call& call, InputGradients& inputs) {
    if (inputs.wanted(0)) inputs.add(0, contraction(g, of_result, call.inputs[1], of_b, of_a));
    if (inputs.wanted(1)) inputs.add(1, contraction(g, of_result, call.inputs[0], of_a, of_b));
  };
  const auto fused = [=](Array g, const Call& call, InputGradients& inputs) {
    if (inputs.wanted(0) && inputs.wanted(1))
      g = as_stack_of_matrices({g, of_result}, not_in(of_result, of_b), not_in(of_result, of_a));
    if (inputs.wanted(0)) inputs.add(0, contract({g, of_result}, {call[1], of_b}, of_a, inputs.shape(0)));
    if (inputs.wanted(1)) inputs.add(1, contract({g, of_result}, {call[0], of_a}, of_b, inputs.shape(1)));
  };
  return dispatch(
      {.name = "einsum",
       .shape = shape,
       .dtype = a.dtype(),
       .forward = forward,
       .rule = rule,
       .fused = fused,
       .reads = reads::factors,
       .tiling = {.axes = in_small_letters(of_a) + ',' + in_small_letters(of_b) + "->" + in_small_letters(of_result),
                  .summed_length = shape_of(not_in(of_a, of_result), a.shape(), of_a).elements()}},
      {with_dense_matrices(a, of_a, batch), with_dense_matrices(b, of_b, batch)});
}

}  // namespace pairgrad::detail
