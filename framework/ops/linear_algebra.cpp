#include "linear_algebra.hpp"

#include "../kernels/lapack.hpp"
#include "../ops.hpp"

namespace pairgrad {
namespace {

Tensor checked_matrices(std::string_view name, const Tensor& x, bool square) {
  require(x.rank() >= 2 && (!square || x.shape()[-2] == x.shape()[-1]), "{}: shape {} is not [..., {}, n]", name,
          x.shape(), square ? 'n' : 'm');
  require(all(x.traced({}) * 0 == 0).item() != 0, "{}: the matrix {} holds a NaN or an infinity", name, x.shape());
  return detail::as_float(x);
}

Tensor as_row(const Tensor& values) { return unsqueeze(values, -2); }
Tensor as_column(const Tensor& values) { return unsqueeze(values, -1); }
Tensor identity_for(const Tensor& values) { return eye(values.shape()[-1], DType::boolean); }

// LAPACK's signs differ between versions, and jump as the matrix changes. [..., 1, columns]
Tensor signs_of(const Tensor& columns) {
  if (columns.size() == 0) return ones({1, 1}, columns.dtype());
  return where(take_along_dim(columns, as_row(argmax(abs(columns), -2)), -2) < 0, -1, 1);
}

// turn[i, j] / (values[j] - values[i]), for the gradient `within` the basis of the vectors. At equal values that is 0 /
// 0. Its limit is 0 if the loss ignores the vectors, or ignores those values, as the nearest rotation does. Otherwise
// the gradients that arrive do not tell it.
Tensor over_gaps(const Tensor& turn, const Tensor& within, const Tensor& values, const Tensor& of_values) {
  if (turn.size() == 0) return turn;
  const double rounding = 16 * (turn.dtype() == DType::float32 ? 0x1p-23 : 0x1p-52);
  const Tensor scale = max(abs(within), {-2, -1}, true);
  const Tensor ignores_values = as_row(of_values) == 0 && as_column(of_values) == 0;
  const Tensor gaps = as_row(values) - as_column(values);
  const Tensor are_equal = abs(gaps) <= rounding * as_row(max(abs(values), -1, true));
  return where(identity_for(values) || scale == 0 || (ignores_values && abs(turn) <= rounding * scale), 0,
               where(are_equal, std::numeric_limits<double>::quiet_NaN(), turn / gaps));
}

void fill_with_zeros(std::span<Tensor> grads, std::span<const Tensor> outputs) {
  for (std::size_t i = 0; i < grads.size(); ++i) grads[i] = grads[i].defined() ? grads[i] : zeros_like(outputs[i]);
}

}  // namespace

std::array<Tensor, 3> svd(const Tensor& x) {
  const Tensor input = checked_matrices("svd", x, false);
  const auto [left, values, right] = kernels::svd(input);
  const Tensor signs = signs_of(left);
  std::array<Tensor, 3> outputs{Tensor(left) * signs, values, Tensor(right) * transpose(signs)};
  record_many("svd", outputs, {&input, 1}, [outputs](std::span<Tensor> grads, InputGradients& inputs) {
    fill_with_zeros(grads, outputs);
    const auto& [u, s, vh] = outputs;
    const Tensor within_u = matmul(transpose(u), grads[0]);
    const Tensor within_v = matmul(vh, transpose(grads[2]));
    const Tensor turn_u = within_u - transpose(within_u);
    const Tensor turn_v = within_v - transpose(within_v);
    const auto over = [](const Tensor& a, const Tensor& b) { return where(a == 0, 0, a / b); };
    const Tensor inner = (over_gaps(turn_u + turn_v, abs(within_u) + abs(within_v), s, grads[1]) +
                          over(turn_u - turn_v, as_row(s) + as_column(s))) /
                         2;
    Tensor total = matmul(matmul(u, inner) + u * as_row(grads[1]), vh);
    if (u.shape()[-2] > s.shape()[-1]) total += matmul(over(grads[0] - matmul(u, within_u), as_row(s)), vh);
    if (vh.shape()[-1] > s.shape()[-1]) {
      total += matmul(u, over(grads[2] - matmul(transpose(within_v), vh), as_column(s)));
    }
    inputs.add(0, total);
  });
  return outputs;
}

std::array<Tensor, 2> eigh(const Tensor& x) {
  const Tensor given = checked_matrices("eigh", x, true);
  const Tensor constant = given.traced({});
  require(x.size() == 0 || any(abs(constant - transpose(constant)) > 1e-3 * max(abs(constant))).item() == 0,
          "eigh: the matrix {} is not symmetric", x.shape());
  const Tensor input = (given + transpose(given)) / 2;
  const auto [values, vectors] = kernels::eigh(input);
  std::array<Tensor, 2> outputs{values, Tensor(vectors) * signs_of(vectors)};
  record_many("eigh", outputs, {&input, 1}, [outputs](std::span<Tensor> grads, InputGradients& inputs) {
    fill_with_zeros(grads, outputs);
    const auto& [w, v] = outputs;
    const Tensor within = matmul(transpose(v), grads[1]);
    const Tensor inner = over_gaps(within - transpose(within), within, w, grads[0]) / 2;
    inputs.add(0, matmul(matmul(v, inner) + v * as_row(grads[0]), transpose(v)));
  });
  return outputs;
}

Tensor det(const Tensor& x) {
  const Tensor input = checked_matrices("det", x, true);
  // The cofactors, by a way that needs no inverse.
  return record("det", kernels::det(input), {input}, [input](const Tensor& grad, InputGradients& inputs) {
    const auto [u, s, vh] = svd(cast(input.traced({}), DType::float64));
    const Tensor products_of_others = exp(sum(where(identity_for(s), 0, log(as_row(s))), -1));
    const Tensor cofactors = matmul(u * as_row(as_column(grad * det(u) * det(vh)) * products_of_others), vh);
    inputs.add(0, cast(cofactors, grad.dtype()));
  });
}

}  // namespace pairgrad
