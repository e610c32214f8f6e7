#include "linear_algebra.hpp"

#include "../kernels/lapack.hpp"
#include "../ops.hpp"
#include "definition.hpp"

namespace pairgrad {
namespace {

Tensor checked_matrices(std::string_view name, const Tensor& x, bool square) {
  require(x.rank() >= 2 && (!square || x.shape()[-2] == x.shape()[-1]), "{}: shape {} is not [..., {}, n]", name,
          x.shape(), square ? 'n' : 'm');
  require(all(detail::constant(x) * 0 == 0).item() != 0, "{}: the matrix {} holds a NaN or an infinity", name,
          x.shape());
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

double rounding_of(const Tensor& x) { return 16 * (x.dtype() == DType::float32 ? 0x1p-23 : 0x1p-52); }

// Which pairs of values differ by no more than rounding. [..., n] -> [..., n, n]
Tensor are_equal(const Tensor& values) {
  return abs(as_row(values) - as_column(values)) <= rounding_of(values) * as_row(max(abs(values), -1, true));
}

// turn / gap, where the gap is known to be more than rounding unless it `is_closed`. There the quotient is noise over
// noise. Its limit is 0 if the turn `is_zero`, and otherwise the gradients that arrive do not tell it.
Tensor over(const Tensor& turn, const Tensor& gap, const Tensor& is_closed, const Tensor& is_zero) {
  // Only the rounding is taken away. A turn that is zero here need not be so nearby, so its derivative must stay.
  const Tensor cleaned = turn - detail::constant(where(is_closed && is_zero, turn, 0));
  return cleaned / where(is_closed, where(is_zero, 1, std::numeric_limits<double>::quiet_NaN()), gap);
}

// Whether a turn counts as 0: the `whole` gradient of the vectors is 0, or the loss `ignores` their values and the turn
// is only the rounding of that gradient.
Tensor is_no_turn(const Tensor& turn, const Tensor& whole, const Tensor& ignores) {
  const Tensor scale = max(abs(whole), {-2, -1}, true);
  return scale == 0 || (ignores && abs(turn) <= rounding_of(turn) * scale);
}

// turn[i, j] / (values[j] - values[i]), for the gradient `within` the basis of the vectors. At equal values the limit
// is 0 if the loss ignores the vectors, or ignores those values, as the nearest rotation does.
Tensor over_gaps(const Tensor& turn, const Tensor& within, const Tensor& values, const Tensor& of_values) {
  const Tensor ignores_values = as_row(of_values) == 0 && as_column(of_values) == 0;
  const Tensor is_zero = identity_for(values) || is_no_turn(turn, within, ignores_values);
  return over(turn, as_row(values) - as_column(values), are_equal(values), is_zero);
}

// The limits above give the first derivative where `is_degenerate`, but not how it changes.
Tensor first_order_if(const Tensor& is_degenerate, Tensor gradient, const Tensor& g, const Call& call,
                      const InputGradients& inputs) {
  if (any(is_degenerate).item() == 0) return gradient;
  detail::forbid_higher_order(inputs.operation(), " where two of its values are equal, or a singular value is 0",
                              {&gradient, 1}, std::array{g, call.result});
  return gradient;
}

// An operation has one result, so a decomposition's parts are the rows of one matrix, and its results are views of
// that. For svd they are u, s and v, in that order.
std::array<Tensor, 3> svd_parts(const Tensor& packed, Index rows) {
  return {slice(packed, -2, 0, rows), select(packed, -2, rows), transpose(slice(packed, -2, rows + 1))};
}
std::array<Tensor, 2> eigh_parts(const Tensor& packed) { return {select(packed, -2, 0), slice(packed, -2, 1)}; }

void svd_rule(const Tensor& g, const Call& call, InputGradients& inputs) {
  if (g.size() == 0) return inputs.add(0, zeros(inputs.shape(0), g.dtype()));
  const auto [u, s, vh] = svd_parts(call.result, inputs.shape(0)[-2]);
  const auto [d_u, d_s, d_vh] = svd_parts(g, inputs.shape(0)[-2]);
  const Tensor within_u = matmul(transpose(u), d_u);
  const Tensor within_v = matmul(vh, transpose(d_vh));
  const Tensor turn_u = within_u - transpose(within_u);
  const Tensor turn_v = within_v - transpose(within_v);
  const Tensor within = abs(within_u) + abs(within_v);
  // Collinear or coplanar points leave singular values that are 0 but for rounding. A loss that ignores such a value
  // and its vectors has a turn of mere noise there. Any other turn is divided by the value, if LAPACK has resolved it.
  const Tensor largest = as_row(slice(s, -1, 0, 1));
  const auto over_values = [&](const Tensor& turn, const Tensor& values, const Tensor& ignores, const Tensor& whole) {
    const Tensor is_zero = is_no_turn(turn, whole, ignores);
    const Tensor least = largest * where(is_zero, 2 * rounding_of(turn), where(ignores, 0x1p-48, 0));
    return over(turn, values, values <= least, is_zero);
  };
  const Tensor ignores = as_row(d_s) == 0;
  const Tensor inner = over_gaps(turn_u + turn_v, within, s, d_s) +
                       over_values(turn_u - turn_v, where(identity_for(s), largest, as_row(s) + as_column(s)),
                                   ignores && transpose(ignores), within);
  Tensor total = matmul(matmul(u, inner / 2) + u * as_row(d_s), vh);
  // The vectors of a matrix that is not square can also leave the space that they span.
  const auto leaving = [&, values = as_row(s)](const Tensor& vectors, const Tensor& gradient, const Tensor& inside) {
    return over_values(gradient - matmul(vectors, inside), values, ignores, gradient);
  };
  const bool is_tall = u.shape()[-2] > s.shape()[-1], is_wide = vh.shape()[-1] > s.shape()[-1];
  if (is_tall) total += matmul(leaving(u, d_u, within_u), vh);
  if (is_wide) total += matmul(u, transpose(leaving(transpose(vh), transpose(d_vh), within_v)));
  const Tensor is_null = as_row(s) <= largest * (is_tall || is_wide ? 2 * rounding_of(s) : 0);
  inputs.add(0, first_order_if((are_equal(s) && !identity_for(s)) || is_null, total, g, call, inputs));
}

void eigh_rule(const Tensor& g, const Call& call, InputGradients& inputs) {
  if (g.size() == 0) return inputs.add(0, zeros(inputs.shape(0), g.dtype()));
  const auto [w, v] = eigh_parts(call.result);
  const auto [d_w, d_v] = eigh_parts(g);
  const Tensor within = matmul(transpose(v), d_v);
  const Tensor inner = over_gaps(within - transpose(within), within, w, d_w) / 2;
  const Tensor total = matmul(matmul(v, inner) + v * as_row(d_w), transpose(v));
  inputs.add(0, first_order_if(are_equal(w) && !identity_for(w), total, g, call, inputs));
}

// Written out, a stack of tiny determinants is a few passes over long rows, and needs no call of LAPACK for each.
Tensor small_det(const Tensor& x) {
  const Index n = x.shape()[-1];
  const std::vector<Tensor> a = chunk(contiguous(transpose(reshape(x, {x.size() / (n * n), n * n}))), n * n);
  const auto minor = [&](int i, int j, int k, int l) { return a[i] * a[j] - a[k] * a[l]; };
  return reshape(
      n == 2 ? minor(0, 3, 1, 2) : a[0] * minor(4, 8, 5, 7) - a[1] * minor(3, 8, 5, 6) + a[2] * minor(3, 7, 4, 6),
      x.shape().before(-2));
}

// The determinant's derivative: for each element, the signed determinant of the matrix without its row and column.
// That holds at every order, also for a singular matrix, but takes n^4 values.
Tensor cofactors(const Tensor& x) {
  if (x.size() == 0) return x;
  const Index n = x.shape()[-1];
  const Tensor others = arange(n - 1) + (arange(n - 1) >= as_column(arange(n)));
  const Tensor signs = pow(-1, arange(n) + as_column(arange(n)));
  return signs * det(transpose(gather(gather(x, others, -2), others, -1), -3, -2));
}

// The same in n^3 steps, and still without an inverse.
Tensor cofactors_by_svd(const Tensor& x) {
  const auto [u, s, vh] = svd(cast(x, DType::float64));
  const Tensor products_of_others = exp(sum(where(identity_for(s), 0, log(as_row(s))), -1));
  return matmul(u * as_row(as_column(det(u) * det(vh)) * products_of_others), vh);
}

}  // namespace

std::array<Tensor, 3> svd(const Tensor& x) {
  const Tensor input = checked_matrices("svd", x, false);
  const Index rows = x.shape()[-2];
  const Index columns = x.shape()[-1];
  const auto forward = [](Call& call) {
    const auto [u, s, vh] = kernels::svd(call[0]);
    const Tensor signs = signs_of(u);
    return concatenate({Tensor(u) * signs, as_row(s), transpose(Tensor(vh)) * signs}, -2);
  };
  return svd_parts(dispatch({.name = "svd",
                             .shape = x.shape().before(-2) + Shape{rows + 1 + columns, std::min(rows, columns)},
                             .dtype = input.dtype(),
                             .forward = forward,
                             .rule = svd_rule,
                             .reads = reads::result},
                            {input}),
                   rows);
}

std::array<Tensor, 2> eigh(const Tensor& x) {
  const Tensor given = checked_matrices("eigh", x, true);
  const Tensor constant = detail::constant(given);
  require(
      x.size() == 0 || any(abs(constant - transpose(constant)) > 1e-3 * max(abs(constant), {-2, -1}, true)).item() == 0,
      "eigh: the matrix {} is not symmetric", x.shape());
  const auto forward = [](Call& call) {
    const auto [values, vectors] = kernels::eigh(call[0]);
    return concatenate({as_row(values), Tensor(vectors) * signs_of(vectors)}, -2);
  };
  return eigh_parts(dispatch({.name = "eigh",
                              .shape = x.shape().before(-2) + Shape{1 + x.shape()[-1], x.shape()[-1]},
                              .dtype = given.dtype(),
                              .forward = forward,
                              .rule = eigh_rule,
                              .reads = reads::result},
                             {(given + transpose(given)) / 2}));
}

Tensor det(const Tensor& x) {
  const Tensor input = checked_matrices("det", x, true);
  if (x.shape()[-1] == 2 || x.shape()[-1] == 3) return cast(small_det(cast(input, DType::float64)), input.dtype());
  const auto rule = [](const Tensor& g, const Call& call, InputGradients& inputs) {
    inputs.add(0, as_column(as_column(g)) * cofactors(call.inputs[0]));
  };
  const auto fused = [](const kernels::Array& g, const Call& call, InputGradients& inputs) {
    inputs.add(0, cast(as_column(as_column(g)) * cofactors_by_svd(call[0]), g.dtype));
  };
  return dispatch({.name = "det",
                   .shape = x.shape().before(-2),
                   .dtype = input.dtype(),
                   .forward = [](Call& call) { return kernels::det(call[0]); },
                   .rule = rule,
                   .fused = fused,
                   .reads = reads::inputs(0)},
                  {input});
}

Tensor inverse(const Tensor& x) {
  const Tensor input = checked_matrices("inverse", x, true);
  const auto forward = [](Call& call) {
    return kernels::solve("inverse", call[0], kernels::broadcast(eye(call.shape[-1], call[0].dtype), call.shape));
  };
  const auto rule = [](const Tensor& g, const Call& call, InputGradients& inputs) {
    inputs.add(0, -matmul(transpose(call.result), matmul(g, transpose(call.result))));
  };
  return dispatch({.name = "inverse",
                   .shape = x.shape(),
                   .dtype = input.dtype(),
                   .forward = forward,
                   .rule = rule,
                   .reads = reads::result},
                  {input});
}

Tensor solve(const Tensor& a, const Tensor& b) {
  Tensor matrices = checked_matrices("solve", a, true);
  const bool are_vectors = b.rank() == 1 || b.shape() == a.shape().before(-1);
  Tensor columns = detail::as_float(are_vectors ? as_column(b) : b);
  detail::require_one_float_type("solve", {&matrices, &columns});
  require(columns.rank() >= 2 && columns.shape()[-2] == a.shape()[-1],
          "solve: shapes {} and {} do not fit [..., n, n] and [..., n] or [..., n, k]", a.shape(), b.shape());
  const Shape leading = broadcast_shapes("solve", a.shape().before(-2), columns.shape().before(-2));
  for (Tensor* x : {&matrices, &columns}) *x = broadcast_to(*x, leading + x->shape().from(-2));
  // From a x = b: the gradient of b solves the transposed system, and that of a is minus its product with xᵀ.
  const auto rule = [](const Tensor& g, const Call& call, InputGradients& inputs) {
    const Tensor d_b = solve(transpose(call.inputs[0]), g);
    if (inputs.wanted(0)) inputs.add(0, -matmul(d_b, transpose(call.result)));
    inputs.add(1, d_b);
  };
  const Tensor x = dispatch({.name = "solve",
                             .shape = columns.shape(),
                             .dtype = columns.dtype(),
                             .forward = [](Call& call) { return kernels::solve("solve", call[0], call[1]); },
                             .rule = rule,
                             .reads = reads::inputs(0) | reads::result},
                            {matrices, columns});
  return are_vectors ? squeeze(x, -1) : x;
}

}  // namespace pairgrad
