#include "tests/framework/operation_table.hpp"

#include <numbers>
#include <numeric>

// What a row does with its inputs `x`.
#define DO(...) [=]([[maybe_unused]] const Tensors& x) { return __VA_ARGS__; }
// A tensor of the given shape, from an expression for its element at position `i`.
#define EACH(shape, ...) DO(build(shape, [&]([[maybe_unused]] const Shape& i) -> double { return __VA_ARGS__; }))
// The sum of an expression over `k` below `count`.
#define TOTAL(count, ...) total(count, [&](Index k) -> double { return __VA_ARGS__; })

namespace {

Tensor build(const Shape& shape, const std::function<double(const Shape&)>& element) {
  std::vector<double> values(shape.elements());
  for (Index flat = 0; flat < std::ssize(values); ++flat) values[flat] = element(pg::unravel(flat, shape));
  return pg::tensor(values, shape);
}

double total(Index count, const std::function<double(Index)>& term) {
  double sum = 0;
  for (Index k = 0; k < count; ++k) sum += term(k);
  return sum;
}

// One element of a float64 tensor, with broadcasting.
double at(const Tensor& x, const Shape& position) {
  Index offset = 0;
  for (int axis = -x.rank(); axis < 0; ++axis)
    offset += x.shape()[axis] == 1 ? 0 : position[axis] * x.array().strides[axis];
  return x.array().data<double>()[offset];
}

Shape with(Shape shape, int axis, Index value) {
  shape[axis] = value;
  return shape;
}

Shape common(const Tensors& x) {
  Shape shape;
  for (const Tensor& operand : x) shape = pg::broadcast_shapes("test", shape, operand.shape());
  return shape;
}

Index size(const Tensor& x, int axis) { return x.shape()[axis]; }
double logistic(double v) { return 1 / (1 + std::exp(-v)); }
double softplus(double v) { return std::log1p(std::exp(v)); }

// The position along an axis of the first largest value of `sign * x`.
Shape top(const Tensor& x, Shape position, int axis, double sign = 1) {
  position[axis] = 0;
  for (Index k = 1; k < size(x, axis); ++k) {
    if (sign * at(x, with(position, axis, k)) > sign * at(x, position)) position[axis] = k;
  }
  return position;
}

double log_softmax(const Tensor& x, const Shape& i, int axis) {
  return at(x, i) - std::log(TOTAL(size(x, axis), std::exp(at(x, with(i, axis, k)))));
}

double layer_norm(const Tensor& x, const Shape& i) {
  const auto count = static_cast<double>(size(x, -1));
  const double mean = TOTAL(size(x, -1), at(x, with(i, -1, k))) / count;
  return (at(x, i) - mean) / std::sqrt(TOTAL(size(x, -1), std::pow(at(x, with(i, -1, k)) - mean, 2)) / count + 1e-5);
}

// Keys whose position is the query's plus 1, modulo 3, are masked.
Tensor striped_mask(const Tensors& x) {
  return build({size(x[0], -2), size(x[1], -2)}, [](const Shape& i) { return (i[0] + 1) % 3 != i[1] % 3; });
}

Tensor with_rank_of(const Tensor& like, Tensor x) {
  while (x.rank() < like.rank()) x = pg::unsqueeze(x, 0);
  return x;
}

Tensor attention(const Tensors& x) {
  const Shape leading = pg::broadcast_shapes("test", x[0].shape().before(-2), x[1].shape().before(-2));
  const Tensor mask = striped_mask(x);
  const Tensor logits = build(leading + mask.shape(), [&](const Shape& i) {
    const double dot = TOTAL(size(x[0], -1), at(x[0], with(i, -1, k)) * at(x[1], i.before(-2) + Shape{i[-1], k}));
    return at(mask, i) == 0 ? -100 : dot / std::sqrt(size(x[0], -1)) + at(x[3], i);
  });
  const Tensor sums = build(with(logits.shape(), -1, 1),
                            [&](const Shape& i) { return TOTAL(size(mask, 1), std::exp(at(logits, with(i, -1, k)))); });
  return build(with(logits.shape(), -1, size(x[2], -1)), [&](const Shape& i) {
    return TOTAL(size(mask, 1), std::exp(at(logits, with(i, -1, k))) * at(x[2], with(i, -2, k))) / at(sums, i);
  });
}

// Labels 0, 1, 2, 0... for logits [rows, classes], and weights 0, 1, 2, 3... for their rows.
Tensor labels(const Tensor& x) {
  return pg::cast(build({size(x, 0)}, [](const Shape& i) { return i[0] % 3; }), DType::int64);
}
Tensor weights(const Tensor& x) { return pg::arange(size(x, 0)); }
Tensor weighted_mean(const Tensor& x, const std::function<double(Index)>& loss) {
  const double sum = TOTAL(size(x, 0), static_cast<double>(k) * loss(k));
  return pg::tensor(sum / std::max(1.0, TOTAL(size(x, 0), k)), DType::float64);
}

const Samples any_shape{{{3, 19}}, {{}}, {{0, 4}}, {{2, 1, 8}}, {{37}}};
const Samples matrices{{{4, 19}}, {{3, 1}}, {{0, 4}}, {{9, 35}}};
const Samples cubes{{{3, 4, 5}}, {{2, 19, 9}}, {{0, 4, 3}}, {{2, 3, 1}}};
const Samples hollow_cubes{{{3, 4, 5}}, {{2, 19, 9}}, {{0, 4, 3}}, {{2, 0, 3}}, {{2, 1, 1}}};
const Samples squares{{{2, 3, 3}}, {{4, 4}}, {{1, 1}}, {{0, 2, 2}}, {{2, 0, 0}}};
const Samples broadcasting{{{3, 19}, {3, 19}}, {{4, 1}, {1, 4}}, {{2, 3, 9}, {9}},
                           {{5, 17}, {5, 1}},  {{}, {7}},        {{0, 3}, {3}}};

Operation unary(const std::string& name, const std::function<Tensor(const Tensor&)>& run,
                const std::function<double(double)>& scalar) {
  return {name, DO(run(x[0])), EACH(x[0].shape(), scalar(at(x[0], i))), any_shape, DO(run({})), "undefined"};
}

template <class Run, class Scalar>
Operation binary(const std::string& name, Run run, Scalar scalar, bool differentiable = true) {
  return {name,
          DO(run(x[0], x[1])),
          EACH(common(x), scalar(at(x[0], i), at(x[1], i))),
          broadcasting,
          DO(run(x[0], pg::ones({2, 19}))),
          "shapes [3, 19] and [2, 19] do not broadcast",
          differentiable};
}

// How many values along axis 1 come before this one, when they are sorted by `key`.
double place_of(const Tensor& x, const Shape& i, const std::function<double(double)>& key) {
  const double own = key(at(x, i));
  return TOTAL(size(x, 1), key(at(x, with(i, 1, k))) < own || (key(at(x, with(i, 1, k))) == own && k < i[1]));
}

Shape sorted(const Tensor& x, const Shape& i, const std::function<double(double)>& key) {
  Index k = 0;
  while (place_of(x, with(i, 1, k), key) != static_cast<double>(i[1])) ++k;
  return with(i, 1, k);
}

double norm(const Tensor& x, const Shape& i, double p) {
  double largest = 0;
  for (Index k = 0; k < size(x, 1); ++k) largest = std::max(largest, std::abs(at(x, with(i, 1, k))));
  return std::isinf(p) ? largest : std::pow(TOTAL(size(x, 1), std::pow(std::abs(at(x, with(i, 1, k))), p)), 1 / p);
}

double distance(const Tensor& a, const Tensor& b, const Shape& i) {
  return std::sqrt(TOTAL(size(a, -1), std::pow(at(a, with(i, -1, k)) - at(b, i.before(-2) + Shape{i[-1], k}), 2)));
}

// By minors, without the rows before `row` and the columns in `used`.
double determinant(const Tensor& x, const Shape& batch, Index row = 0, unsigned used = 0) {
  double sum = row == size(x, -1) ? 1 : 0;
  for (Index k = 0, sign = 1; k < size(x, -1); ++k) {
    if ((used >> k & 1U) != 0) continue;
    sum += static_cast<double>(sign) * at(x, batch + Shape{row, k}) * determinant(x, batch, row + 1, used | 1U << k);
    sign = -sign;
  }
  return sum;
}

// Far from singular.
Tensor regular(const Tensor& x) { return x + 6 * pg::eye(size(x, -1), x.dtype()); }

// Element `i` of the solution of a x = b, by Cramer's rule.
double by_cramer(const Tensor& a, const Tensor& b, const Shape& i) {
  const Tensor replaced = build(a.shape().from(-2), [&](const Shape& j) {
    return j[1] == i[-2] ? at(b, with(i, -2, j[0])) : at(a, i.before(-2) + j);
  });
  return determinant(replaced, {}) / determinant(pg::compute(a), i.before(-2));
}

// Along axis 1, the sum of the squared distances from the mean.
double squared_offsets(const Tensor& x, const Shape& i) {
  const double mean = TOTAL(size(x, 1), at(x, with(i, 1, k))) / static_cast<double>(size(x, 1));
  return TOTAL(size(x, 1), std::pow(at(x, with(i, 1, k)) - mean, 2));
}

// Of an input [..., height, width, in] and weights [rows, columns, in, out].
Tensor convolution(const Tensor& x, const Tensor& weights, const Tensor& bias, Index dilation) {
  const Shape taps = weights.shape().before(-1);
  return build(with(x.shape(), -1, size(weights, -1)), [&](const Shape& i) {
    return at(bias, i) + total(taps.elements(), [&](Index k) {
             const Shape tap = pg::unravel(k, taps);
             const Index row = i[-3] + dilation * tap[0] - dilation * (taps[0] - 1) / 2;
             const Index column = i[-2] + dilation * tap[1] - dilation * (taps[1] - 1) / 2;
             if (row < 0 || row >= size(x, -3) || column < 0 || column >= size(x, -2)) return 0.0;
             return at(x, i.before(-3) + Shape{row, column, tap[2]}) * at(weights, tap + Shape{i[-1]});
           });
  });
}

Tensor recomposed(const Tensor& left, const Tensor& values, const Tensor& right) {
  return pg::matmul(left * pg::unsqueeze(values, -2), right);
}

Tensor positive(const Tensor& x) { return x * x + 0.5; }

}  // namespace

// clang-format off
std::vector<Operation> operation_table() {
  using T = const Tensor&;
  const auto seeded = [](const auto& draw) { pg::Rng rng(3); return draw(rng); };
  const Tensor rows = pg::tensor({{2, 0, 2}, {2, 1, 0}});
  return {
    binary("add", std::plus{}, std::plus{}),
    binary("subtract", std::minus{}, std::minus{}),
    binary("multiply", std::multiplies{}, std::multiplies{}),
    binary("divide", [](T a, T b) { return a / positive(b); }, [](double a, double b) { return a / (b * b + 0.5); }),
    binary("pow", [](T a, T b) { return pg::pow(positive(a), b); },
           [](double a, double b) { return std::pow(a * a + 0.5, b); }),
    binary("remainder", [](T a, T b) { return a % pg::where(b > 0, b + 1, b - 1); },
           [](double a, double b) { b += b > 0 ? 1 : -1; return a - b * std::floor(a / b); }),
    binary("minimum", pg::minimum, [](double a, double b) { return std::min(a, b); }),
    binary("maximum", pg::maximum, [](double a, double b) { return std::max(a, b); }),
    binary("atan2", pg::atan2, [](double a, double b) { return std::atan2(a, b); }),
    binary("where", [](T a, T b) { return pg::where(a > 0, a, b); }, [](double a, double b) { return a > 0 ? a : b; }),
    binary("==", [](T a, T b) { return pg::relu(a) == pg::relu(b); },
           [](double a, double b) { return a < 0 && b < 0; }, false),
    binary("!=", [](T a, T b) { return pg::relu(a) != pg::relu(b); },
           [](double a, double b) { return a > 0 || b > 0; }, false),
    binary("<", std::less{}, std::less{}, false),
    binary(">", std::greater{}, std::greater{}, false),
    binary("<=", [](T a, T b) { return pg::relu(a) <= pg::relu(b); },
           [](double a, double b) { return a < std::max(b, 0.0); }, false),
    binary(">=", [](T a, T b) { return pg::relu(a) >= pg::relu(b); },
           [](double a, double b) { return b < std::max(a, 0.0); }, false),
    binary("&&", [](T a, T b) { return a > 0 && pg::relu(b); },
           [](double a, double b) { return a > 0 && b > 0; }, false),
    binary("|| and !", [](T a, T b) { return !(a > 0) || pg::relu(b); },
           [](double a, double b) { return a < 0 || b > 0; }, false),

    unary("negate", std::negate{}, std::negate{}),
    unary("exp", pg::exp, [](double v) { return std::exp(v); }),
    unary("log", [](T v) { return pg::log(positive(v)); }, [](double v) { return std::log(v * v + 0.5); }),
    unary("sqrt", [](T v) { return pg::sqrt(positive(v)); }, [](double v) { return std::sqrt(v * v + 0.5); }),
    unary("rsqrt", [](T v) { return pg::rsqrt(positive(v)); }, [](double v) { return 1 / std::sqrt(v * v + 0.5); }),
    unary("log1p", [](T v) { return pg::log1p(positive(v) - 1); }, [](double v) { return std::log(v * v + 0.5); }),
    unary("erf", pg::erf, [](double v) { return std::erf(v); }),
    unary("acos", [](T v) { return pg::acos(0.9 * pg::tanh(v)); }, [](double v) { return std::acos(0.9 * std::tanh(v)); }),
    unary("sign", pg::sign, [](double v) { return std::copysign(1, v); }),
    unary("leaky_relu", [](T v) { return pg::leaky_relu(v); }, [](double v) { return v > 0 ? v : v / 100; }),
    unary("pow of a negative base", [](T v) { return pg::pow(v, 3); }, [](double v) { return v * v * v; }),
    unary("square", pg::square, [](double v) { return v * v; }),
    unary("abs", pg::abs, [](double v) { return std::abs(v); }),
    unary("tanh", pg::tanh, [](double v) { return std::tanh(v); }),
    unary("sin", pg::sin, [](double v) { return std::sin(v); }),
    unary("cos", pg::cos, [](double v) { return std::cos(v); }),
    unary("floor", pg::floor, [](double v) { return std::floor(v); }),
    {"isnan", DO(pg::isnan(pg::sqrt(x[0]))), EACH(x[0].shape(), at(x[0], i) < 0), any_shape, DO(pg::isnan({})),
     "undefined", false},
    unary("sigmoid", pg::sigmoid, logistic),
    unary("relu", pg::relu, [](double v) { return std::max(v, 0.0); }),
    unary("silu", pg::silu, [](double v) { return v * logistic(v); }),
    unary("gelu", pg::gelu, [](double v) { return v * std::erfc(-v / std::numbers::sqrt2) / 2; }),
    unary("softplus", pg::softplus, softplus),
    unary("cast", [](T v) { return pg::cast(pg::cast(v, DType::float64), v.dtype()); }, std::identity{}),
    unary("contiguous", pg::contiguous, std::identity{}),
    {"stop_gradient", DO(pg::stop_gradient(x[0])), DO(x[0]), any_shape,
     DO(gradient_of(pg::stop_gradient, x[0])), "no path to the loss", false},
    {"clamp", DO(pg::clamp(x[0], -0.5, 1)), EACH(x[0].shape(), std::clamp(at(x[0], i), -0.5, 1.0)), any_shape,
     DO(pg::clamp(x[0], 1, 0)), "low is above high"},
    {"clamp on one side", DO(pg::clamp(x[0], -0.5) + 2 * pg::clamp(x[0], {}, 1)),
     EACH(x[0].shape(), std::max(at(x[0], i), -0.5) + 2 * std::min(at(x[0], i), 1.0)), any_shape, DO(pg::clamp(x[0], {})),
     "needs a low bound"},
    {"masked_fill", DO(pg::masked_fill(x[0], x[0][0] > 0, x[1])), EACH(x[0].shape(), at(x[at(x[0], with(i, 0, 0)) > 0 ? 1 : 0], i)),
     {{{3, 19}, {}}, {{2, 0}, {}}}, DO(pg::masked_fill(x[0], x[0], 0)), "pass mask == 0"},
    {"allclose", DO(pg::tensor({pg::allclose(x[0] * 1.000005, x[0]), pg::allclose(x[0] * 1.00002, x[0])})),
     EACH(Shape{2}, i[0] == 0 || x[0].size() == 0), any_shape, DO(pg::tensor(pg::allclose(x[0], pg::ones({2})))),
     "allclose: shapes", false},
    {"gated", DO(pg::gated(x[0], x[1], x[2] > 0)),
     EACH(x[0].shape(), at(x[2], i) > 0 ? at(x[0], i) * logistic(at(x[1], i)) : 0),
     {{{5, 19}, {5, 19}, {5, 1}}, {{0, 3}, {0, 3}, {1, 3}}, {{9}, {9}, {9}}}, DO(pg::gated(x[0], x[2])), "one shape"},
    {"dropout", DO(seeded([&](pg::Rng& rng) { return pg::dropout(x[0], 0.25, &rng, {0}); })),
     DO(x[0] * (seeded([&](pg::Rng& rng) { return pg::rand({size(x[0], 1)}, rng); }) >= 0.25) / 0.75), matrices,
     DO(pg::dropout(x[0], 1, nullptr)), "[0, 1)"},

    {"sum", DO(pg::sum(x[0], {0, -1})),
     EACH(Shape{size(x[0], 1)}, TOTAL(size(x[0], 0) * size(x[0], 2),
                                      at(x[0], {k / size(x[0], 2), i[0], k % size(x[0], 2)}))),
     cubes, DO(pg::sum(x[0], {1, -2})), "named twice"},
    {"mean", DO(pg::mean(x[0], 1, true)),
     EACH(with(x[0].shape(), 1, 1), TOTAL(size(x[0], 1), at(x[0], with(i, 1, k)) / size(x[0], 1))), cubes,
     DO(pg::mean(x[0], 3)), "mean: shape [3, 4, 5] has no axis 3"},
    {"var", DO(pg::var(x[0], 1, {.keep_axes = true})), EACH(with(x[0].shape(), 1, 1), squared_offsets(x[0], i) / (size(x[0], 1) - 1)),
     cubes, DO(pg::var(x[0], 3)), "var: shape [3, 4, 5] has no axis 3"},
    {"stddev", DO(pg::stddev(x[0], 1, {.correction = 0})),
     EACH((Shape{size(x[0], 0), size(x[0], 2)}), std::sqrt(squared_offsets(x[0], {i[0], 0, i[1]}) / size(x[0], 1))), cubes,
     DO(pg::stddev(x[0], {1, 1})), "named twice"},
    {"max", DO(pg::max(x[0], -1, true)), EACH(with(x[0].shape(), -1, 1), at(x[0], top(x[0], i, -1))), cubes,
     DO(pg::max(pg::ones({2, 0}), 1)), "no values"},
    {"min", DO(pg::min(x[0], 1, true)), EACH(with(x[0].shape(), 1, 1), at(x[0], top(x[0], i, 1, -1))), cubes,
     DO(pg::min(pg::ones({0}))), "no values"},
    {"argmax", DO(pg::argmax(x[0], 1)), EACH((Shape{size(x[0], 0), size(x[0], 2)}), top(x[0], {i[0], 0, i[1]}, 1)[1]),
     cubes, DO(pg::argmax(x[0], -4)), "no axis -4", false},
    {"argmin", DO(pg::argmin(x[0], 1)),
     EACH((Shape{size(x[0], 0), size(x[0], 2)}), top(x[0], {i[0], 0, i[1]}, 1, -1)[1]), cubes,
     DO(pg::argmin(pg::ones({0}))), "argmin: shape [0] has no values", false},
    {"any", DO(pg::any(x[0] > 1, 1, true)),
     EACH(with(x[0].shape(), 1, 1), TOTAL(size(x[0], 1), at(x[0], with(i, 1, k)) > 1) > 0), hollow_cubes,
     DO(pg::any(x[0], 3)), "any: shape", false},
    {"all", DO(pg::all(x[0] > -1, 1, true)),
     EACH(with(x[0].shape(), 1, 1), TOTAL(size(x[0], 1), at(x[0], with(i, 1, k)) <= -1) == 0), hollow_cubes,
     DO(pg::all(x[0], 3)), "all: shape", false},
    {"logsumexp", DO(pg::logsumexp(x[0], 1, true)), EACH(with(x[0].shape(), 1, 1), at(x[0], i) - log_softmax(x[0], i, 1)),
     cubes, DO(pg::logsumexp(x[0], {0, 0})), "named twice"},
    {"cumsum", DO(pg::cumsum(x[0], 1)), EACH(x[0].shape(), TOTAL(i[1] + 1, at(x[0], with(i, 1, k)))), hollow_cubes,
     DO(pg::cumsum(x[0], 3)), "no axis 3"},
    {"sum_to", DO(pg::sum_to(x[0], {size(x[0], 1), 1})),
     EACH((Shape{size(x[0], 1), 1}), TOTAL(size(x[0], 0) * size(x[0], 2),
                                           at(x[0], {k / size(x[0], 2), i[0], k % size(x[0], 2)}))),
     cubes, DO(pg::sum_to(x[0], {4})), "does not broadcast"},
    {"softmax", DO(pg::softmax(x[0], 1)), EACH(x[0].shape(), std::exp(log_softmax(x[0], i, 1))), cubes,
     DO(pg::softmax(x[0], 3)), "no axis 3"},
    {"log_softmax", DO(pg::log_softmax(x[0])), EACH(x[0].shape(), log_softmax(x[0], i, -1)), matrices,
     DO(pg::log_softmax(pg::ones({}))), "no axis -1"},

    {"reshape", DO(pg::reshape(x[0], {-1, size(x[0], 1)})),
     EACH((Shape{size(x[0], 0) * size(x[0], 2), size(x[0], 1)}),
          at(x[0], pg::unravel(i[0] * size(x[0], 1) + i[1], x[0].shape()))),
     cubes, DO(pg::reshape(x[0], {7, -1})), "do not fill"},
    {"flatten", DO(pg::flatten(x[0], 1)),
     EACH((Shape{size(x[0], 0), size(x[0], 1) * size(x[0], 2)}), at(x[0], {i[0], i[1] / size(x[0], 2), i[1] % size(x[0], 2)})),
     hollow_cubes, DO(pg::flatten(x[0], 2, 1)), "comes after"},
    {"rearrange", DO(pg::rearrange(x[0], "... n (h d) -> h ... 1 (d n)", {{"h", 2}})),
     EACH((Shape{2, size(x[0], 0), 1, 9}), at(x[0], {i[1], i[3] % 3, i[0] * 3 + i[3] / 3})), {{{5, 3, 6}}, {{0, 3, 6}}},
     DO(pg::rearrange(x[0], "a b -> b a")), "rearrange(\"a b -> b a\") of [5, 3, 6]"},
    {"x[i]", DO(x[0][-1]), EACH(x[0].shape().from(1), at(x[0], Shape{size(x[0], 0) - 1} + i)), {{{3, 4}}, {{5}}, {{2, 0}}},
     DO(x[0][3]), "position 3 is outside"},
    {"x[indices]", DO(x[0][pg::tensor({-1, 0})]), EACH(with(x[0].shape(), 0, 2), at(x[0], with(i, 0, 2 - 2 * i[0]))),
     {{{3, 4}}, {{3}}, {{3, 0}}}, DO(x[0][pg::tensor({-4})]), "index -4 is outside"},
    {"x[mask]", DO(x[0][pg::eye(size(x[0], 0), size(x[0], 1), DType::boolean)]),
     EACH((Shape{std::min(size(x[0], 0), size(x[0], 1)), size(x[0], 2)}), at(x[0], {i[0], i[0], i[1]})), hollow_cubes,
     DO(x[0][pg::ones({4}, DType::boolean)]), "must match the first axes"},
    {"unbind", DO(pg::unbind(x[0], 1).back()), EACH(x[0].shape().before(1), at(x[0], {i[0], size(x[0], 1) - 1})), matrices,
     DO(pg::unbind(x[0], 2)[0]), "unbind: shape"},
    {"roll", DO(pg::roll(x[0], {1, -7}, {0, -1})),
     EACH(x[0].shape(), at(x[0], {(i[0] + size(x[0], 0) - 1) % size(x[0], 0), i[1], (i[2] + 7) % size(x[0], 2)})), hollow_cubes,
     DO(pg::roll(x[0], {1, 2}, 0)), "one for each of the axes"},
    {"transpose", DO(pg::transpose(x[0])), EACH((Shape{size(x[0], 1), size(x[0], 0)}), at(x[0], {i[1], i[0]})),
     matrices, DO(pg::transpose(x[0], 0, 2)), "no axis 2"},
    {"permute", DO(pg::permute(x[0], {-1, 0, 1})),
     EACH(x[0].shape().from(2) + x[0].shape().before(2), at(x[0], {i[1], i[2], i[0]})), cubes,
     DO(pg::permute(x[0], {0, 1, 1})), "each axis"},
    {"unsqueeze", DO(pg::unsqueeze(x[0], -2)), EACH((Shape{size(x[0], 0), 1, size(x[0], 1)}), at(x[0], {i[0], i[2]})),
     matrices, DO(pg::unsqueeze(x[0], 3)), "cannot get an axis 3"},
    {"squeeze", DO(pg::squeeze(x[0], 0)), EACH(x[0].shape().from(1), at(x[0], Shape{0} + i)), {{{1, 9}}, {{1, 0}}},
     DO(pg::squeeze(x[0], 1)), "size 1"},
    {"broadcast_to", DO(pg::broadcast_to(x[0], {2, 3, 9})), EACH((Shape{2, 3, 9}), at(x[0], i)),
     {{{3, 1}}, {{}}, {{2, 1, 9}}}, DO(pg::broadcast_to(x[0], {4, 1})), "does not broadcast"},
    {"slice", DO(pg::slice(x[0], 1, 1, -1, 2)),
     EACH(with(x[0].shape(), 1, (size(x[0], 1) - 1) / 2), at(x[0], with(i, 1, 1 + 2 * i[1]))), cubes,
     DO(pg::slice(x[0], 1, 0, 5)), "not a range within axis 1"},
    {"select", DO(pg::select(x[0], 1, -1)), EACH(x[0].shape().before(1), at(x[0], {i[0], size(x[0], 1) - 1})), matrices,
     DO(pg::select(x[0], 0, 4)), "outside"},
    {"diagonal", DO(pg::diagonal(x[0], 0, 2)), EACH(x[0].shape().before(2), at(x[0], {i[0], i[1], i[0]})),
     {{{3, 4, 3}}, {{0, 2, 0}}, {{9, 1, 9}}}, DO(pg::diagonal(x[0], 0, 1)), "one size"},
    {"concatenate", DO(pg::concatenate(x, 1)),
     EACH(with(x[0].shape(), 1, size(x[0], 1) + size(x[1], 1)),
          i[1] < size(x[0], 1) ? at(x[0], i) : at(x[1], with(i, 1, i[1] - size(x[0], 1)))),
     {{{3, 9}, {3, 2}}, {{2, 0, 3}, {2, 5, 3}}}, DO(pg::concatenate(x, 0)), "may differ only on axis 0"},
    {"stack", DO(pg::stack(x, -1)), EACH(x[0].shape() + Shape{2}, at(x[i[-1]], i.before(-1))),
     {{{3, 9}, {3, 9}}, {{}, {}}, {{0}, {0}}}, DO(pg::stack({x[0], pg::ones({3})})), "differ"},
    {"split", DO(pg::split(x[0], {1, size(x[0], 1) - 1, 0}, 1)[1]),
     EACH(with(x[0].shape(), 1, size(x[0], 1) - 1), at(x[0], with(i, 1, i[1] + 1))), cubes,
     DO(pg::split(x[0], {1, 1}, 1)), "do not fill"},
    {"chunk", DO(pg::chunk(x[0], 2, -1)[0] - pg::chunk(x[0], 2, -1)[1]),
     EACH(with(x[0].shape(), 1, 9), at(x[0], i) - at(x[0], with(i, 1, i[1] + 9))), {{{3, 18}}, {{0, 18}}},
     DO(pg::chunk(x[0], 2)), "no 2 equal parts"},
    {"pad", DO(pg::pad(x[0], 0, 1, 2, 7)),
     EACH(with(x[0].shape(), 0, size(x[0], 0) + 3), i[0] < 1 || i[0] > size(x[0], 0) ? 7 : at(x[0], {i[0] - 1, i[1]})),
     matrices, DO(pg::pad(x[0], 0, -1, 0)), "negative"},
    {"gather", DO(pg::gather(x[0], pg::tensor({{2, 0}, {2, 2}}), 1)),
     EACH((Shape{size(x[0], 0), 2, 2, size(x[0], 2)}), at(x[0], {i[0], i[1] == 0 && i[2] == 1 ? 0 : 2, i[3]})), cubes,
     DO(pg::gather(x[0], pg::tensor({3}))), "index 3 is outside [0, 3)"},
    {"take_along_dim", DO(pg::take_along_dim(x[0], pg::tensor({{{2}, {0}, {2}}}), 1)),
     EACH(with(x[0].shape(), 1, 3), at(x[0], with(i, 1, i[1] == 1 ? 0 : 2))), cubes,
     DO(pg::take_along_dim(x[0], pg::tensor({0}), 1)), "must have one rank"},
    {"scatter_add", DO(pg::scatter_add(x[0], 0, pg::slice(rows, 0, 0, std::min<Index>(2, size(x[1], 0))), x[1])),
     EACH(x[0].shape(), at(x[0], i) + TOTAL(i[1] < 3 ? std::min<Index>(2, size(x[1], 0)) : 0,
                                            rows.at({k, i[1]}) == i[0] ? at(x[1], {k, i[1]}) : 0)),
     {{{3, 4}, {2, 3}}, {{9, 3}, {1, 3}}, {{3, 3}, {0, 3}}}, DO(pg::scatter_add(x[0], 0, pg::tensor({{0}, {1}}), x[1])),
     "must have the shape of the source"},
    {"flip", DO(pg::flip(x[0], {0, -1})),
     EACH(x[0].shape(), at(x[0], {size(x[0], 0) - 1 - i[0], i[1], size(x[0], 2) - 1 - i[2]})), hollow_cubes,
     DO(pg::flip(x[0], {2, -1})), "named twice"},
    {"sort", DO(pg::sort(x[0], 1).values), EACH(x[0].shape(), at(x[0], sorted(x[0], i, std::identity{}))), hollow_cubes,
     DO(pg::sort(x[0], 3)), "no axis 3"},
    {"sort's indices, with ties", DO(pg::sort(pg::floor(x[0]), 1, true).indices),
     EACH(x[0].shape(), sorted(x[0], i, [](double v) { return -std::floor(v); })[1]), hollow_cubes,
     DO(pg::sort(pg::ones({}))), "no axis -1", false},
    {"topk", DO(pg::topk(x[0], 2, 1).values), EACH(with(x[0].shape(), 1, 2), at(x[0], sorted(x[0], i, std::negate{}))),
     cubes, DO(pg::topk(x[0], 6)), "from 0 to the size of axis"},
    {"bucketize", DO(pg::bucketize(pg::floor(x[0]), pg::tensor({-1.0, 0.0, 0.0, 0.5}))),
     EACH(x[0].shape(), (at(x[0], i) >= 0) + 3 * (at(x[0], i) >= 1)), any_shape,
     DO(pg::bucketize(x[0], pg::tensor({1, 0}))), "must ascend", false},
    {"bucketize right", DO(pg::bucketize(pg::floor(x[0]), pg::tensor({-1, 0, 0}), true)),
     EACH(x[0].shape(), (at(x[0], i) >= -1) + 2 * (at(x[0], i) >= 0)), any_shape, DO(pg::bucketize(x[0], x[0])),
     "one axis", false},
    {"pad_batch", DO(pg::pad_batch(x, 1, 7).values),
     EACH((Shape{2, std::max(size(x[0], 0), size(x[1], 0)), 3}), i[1] < size(x[i[0]], 0) ? at(x[i[0]], i) : 7),
     {{{2, 3}, {5, 3}}, {{4, 3}, {0, 3}}}, DO(pg::pad_batch({x[0], pg::ones({2, 2})})), "only on their first 1 axes"},
    {"linspace", DO(pg::linspace(-1, 2.5, x[0].size(), x[0].dtype())),
     EACH(Shape{x[0].size()}, -1 + 3.5 * i[0] / std::max<Index>(1, x[0].size() - 1)), any_shape,
     DO(pg::linspace(0, 1, -1)), "must not be negative", false},
    {"randperm", DO(pg::sort(seeded([&](pg::Rng& rng) { return pg::randperm(x[0].size(), rng); })).values),
     EACH(Shape{x[0].size()}, i[0]), any_shape, DO(seeded([](pg::Rng& rng) { return pg::randperm(-1, rng); })), "negative", false},
    {"multinomial", DO(seeded([&](pg::Rng& rng) { return pg::multinomial(x[0] == pg::max(x[0], 1, true), 1, rng); })),
     EACH(with(x[0].shape(), 1, 1), top(x[0], i, 1)[1]), matrices,
     DO(seeded([&](pg::Rng& rng) { return pg::multinomial(x[0], 1, rng); })), "a weight is negative", false},
    {"eye", DO(pg::eye(size(x[0], 0), size(x[0], 1))), EACH(x[0].shape(), i[0] == i[1]), matrices, DO(pg::eye(-1)),
     "negative", false},
    {"one_hot", DO(pg::one_hot(labels(x[0]), 4)), EACH((Shape{size(x[0], 0), 4}), i[0] % 3 == i[1]), matrices,
     DO(pg::one_hot(x[0], 4)), "must be int64", false},
    {"triu", DO(pg::triu(x[0], 1)), EACH(x[0].shape(), i[-1] > i[-2] ? at(x[0], i) : 0), cubes,
     DO(pg::triu(pg::ones({3}))), "two axes"},
    {"tril", DO(pg::tril(x[0])), EACH(x[0].shape(), i[-1] <= i[-2] ? at(x[0], i) : 0), cubes,
     DO(pg::tril(pg::ones({}))), "two axes"},
    {"arange", DO(pg::arange(x[0].size(), 0, -2)), EACH(Shape{(x[0].size() + 1) / 2}, x[0].size() - 2 * i[0]),
     any_shape, DO(pg::arange(0, 1, 0)), "step", false},
    {"*_like", DO(pg::full_like(x[0], 2.5) + pg::ones_like(x[0]) - pg::zeros_like(x[0])), EACH(x[0].shape(), 3.5),
     any_shape, DO(pg::zeros({2, -1})), "negative size", false},

    {"linear", DO(pg::linear(x[0], x[1], x[2])),
     EACH(with(x[0].shape(), -1, size(x[1], 1)),
          at(x[2], i) + TOTAL(size(x[1], 0), at(x[0], with(i, -1, k)) * at(x[1], {k, i[-1]}))),
     {{{2, 7, 5}, {5, 19}, {19}}, {{3}, {3, 1}, {1}}, {{0, 4}, {4, 3}, {3}}, {{4, 0}, {0, 3}, {3}},
      {{23, 270}, {270, 33}, {33}}},
     DO(pg::linear(x[0], pg::transpose(x[1]))), "[2, 7, 5]"},
    {"linear over two axes", DO(pg::linear(x[0], x[1], {}, 2)),
     EACH((Shape{4, 2, 5}), TOTAL(6, at(x[0], {i[0], k / 3, k % 3}) * at(x[1], {k / 3, k % 3, i[1], i[2]}))),
     {{{4, 2, 3}, {2, 3, 2, 5}}}, DO(pg::linear(x[0], x[1], x[0], 2)), "the bias"},
    {"matmul", DO(pg::matmul(x[0], x[1])),
     EACH(pg::broadcast_shapes("test", with(x[0].shape(), -1, 1), with(x[1].shape(), -2, 1)),
          TOTAL(size(x[0], -1), at(x[0], with(i, -1, k)) * at(x[1], with(i, -2, k)))),
     {{{2, 1, 7, 5}, {3, 5, 19}}, {{9, 4}, {4, 1}}, {{2, 3, 0}, {2, 0, 3}}, {{0, 2, 3}, {1, 3, 2}}},
     DO(pg::matmul(x[1], x[0])), "do not fit"},
    {"matmul of a vector", DO(pg::matmul(x[0], x[1])),
     EACH((Shape{2, 9}), TOTAL(5, at(x[0], {k}) * at(x[1], {i[0], k, i[1]}))), {{{5}, {2, 5, 9}}},
     DO(pg::matmul(pg::cast(x[0], DType::float64), x[1])), "cast"},
    {"einsum", DO(pg::einsum("ikc,jkc->ijc", x)),
     EACH(with(x[0].shape(), 1, size(x[1], 0)),
          TOTAL(size(x[0], 1), at(x[0], {i[0], k, i[2]}) * at(x[1], {i[1], k, i[2]}))),
     {{{5, 7, 4}, {6, 7, 4}}, {{19, 9, 11}, {17, 9, 1}}, {{2, 0, 3}, {2, 0, 3}}},
     DO(pg::einsum("ikc,jkc->ijc", x[0], pg::ones({5, 6, 4}))),
     "einsum(\"ikc,jkc->ijc\"): k is 7 in operand 0 [5, 7, 4] but 6 in operand 1 [5, 6, 4]"},
    {"conv1d", DO(pg::conv1d(x[0], x[1], x[2], 3)),
     DO(pg::squeeze(convolution(pg::unsqueeze(x[0], -3), pg::unsqueeze(x[1], 0), x[2], 3), -3)),
     {{{2, 9, 3}, {4, 3, 2}, {2}}, {{401, 2}, {3, 2, 1}, {1}}, {{0, 2}, {3, 2, 2}, {2}}, {{2, 1}, {5, 1, 1}, {1}}},
     DO(pg::conv1d(x[0], x[1], {}, 0)), "the dilation"},
    {"conv2d", DO(pg::conv2d(x[0], x[1], x[2])), DO(convolution(x[0], x[1], x[2], 1)),
     {{{2, 5, 6, 3}, {3, 2, 3, 4}, {4}}, {{21, 19, 1}, {3, 3, 1, 2}, {2}}, {{0, 3, 3, 2}, {3, 3, 2, 2}, {2}},
      {{1, 2, 33}, {3, 3, 33, 17}, {17}}},
     DO(pg::conv2d(pg::transpose(x[0]), x[1])), "do not fit [..., height, width, in]"},
    {"dilated conv2d", DO(pg::conv2d(x[0], x[1], x[2], 2)), DO(convolution(x[0], x[1], x[2], 2)),
     {{{2, 1, 5, 6, 3}, {3, 3, 3, 4}, {4}}}, DO(pg::conv2d(x[0], x[1], x[1])), "the bias"},
    {"cross", DO(pg::cross(x[0], x[1])),
     EACH(common(x), at(x[0], with(i, -1, (i[-1] + 1) % 3)) * at(x[1], with(i, -1, (i[-1] + 2) % 3)) -
                     at(x[0], with(i, -1, (i[-1] + 2) % 3)) * at(x[1], with(i, -1, (i[-1] + 1) % 3))),
     {{{4, 3}, {3}}, {{2, 1, 3}, {5, 3}}, {{0, 3}, {0, 3}}}, DO(pg::cross(x[0], pg::ones({4, 1}))), "must have size 3"},
    {"norm", DO(pg::norm(x[0], 2, 1, true)), EACH(with(x[0].shape(), 1, 1), norm(x[0], i, 2)), hollow_cubes,
     DO(pg::norm(x[0], -1)), "norm(x, 2, -1)"},
    {"norm of other orders", DO(pg::norm(x[0], 1, 1, true) + pg::norm(x[0], 3, 1, true) + pg::norm(x[0], infinity, 1, true)),
     EACH(with(x[0].shape(), 1, 1), norm(x[0], i, 1) + norm(x[0], i, 3) + norm(x[0], i, infinity)), hollow_cubes,
     DO(pg::norm(x[0], 2, 3)), "norm: shape"},
    {"normalize", DO(pg::normalize(x[0])), EACH(x[0].shape(), at(x[0], i) / norm(x[0], i, 2)), cubes,
     DO(pg::normalize(pg::ones({3}))), "normalize: shape [3] has no axis 1"},
    {"rms_norm", DO(pg::rms_norm(x[0], x[1], 0.1)),
     EACH(x[0].shape(), at(x[0], i) * at(x[1], i) / std::sqrt(std::pow(norm(x[0], i, 2), 2) / size(x[0], 1) + 0.1)),
     {{{11, 19}, {19}}, {{0, 4}, {4}}, {{3, 1}, {1}}}, DO(pg::rms_norm(x[0], pg::ones({3}))), "the scale must match"},
    {"cdist", DO(pg::cdist(x[0], x[1])), EACH(with(x[0].shape(), -1, size(x[1], -2)), distance(x[0], x[1], i)),
     {{{2, 4, 3}, {5, 3}}, {{19, 1}, {9, 1}}, {{0, 3}, {2, 3}}, {{2, 0}, {3, 0}}},
     DO(pg::cdist(x[0], pg::transpose(x[1]))), "do not fit"},
    {"cdist to itself", DO(pg::cdist(x[0], x[0])), EACH(with(x[0].shape(), 1, size(x[0], 0)), distance(x[0], x[0], i)),
     matrices, DO(pg::cdist(x[0], x[0], 0)), "at least 1"},
    {"det", DO(pg::det(x[0])), EACH(x[0].shape().before(-2), determinant(x[0], i)), squares,
     DO(pg::det(pg::ones({2, 3}))), "is not [..., n, n]"},
    {"inverse", DO(pg::inverse(regular(x[0]))), EACH(x[0].shape(), by_cramer(regular(x[0]), pg::eye(size(x[0], -1), x[0].dtype()), i)),
     squares, DO(pg::inverse(x[0] * 0)), "inverse: matrix 0 of [2, 3, 3] is singular"},
    {"solve", DO(pg::solve(regular(x[0]), x[1])),
     EACH(pg::broadcast_shapes("test", with(x[0].shape(), -1, 1), x[1].shape()), by_cramer(regular(x[0]), x[1], i)),
     {{{2, 3, 3}, {3, 5}}, {{4, 4}, {2, 4, 1}}, {{0, 2, 2}, {0, 2, 3}}, {{2, 2}, {2, 0}}, {{0, 0}, {0, 2}}},
     DO(pg::solve(x[0], pg::ones({4}))), "do not fit"},
    {"solve for vectors", DO(pg::solve(regular(x[0]), x[1])),
     EACH(x[0].shape().before(-1), by_cramer(regular(x[0]), pg::unsqueeze(x[1], -1), i + Shape{0})),
     {{{3, 3, 3}, {3, 3}}, {{2, 4, 4}, {4}}}, DO(pg::solve(x[0] * 0, x[1])), "singular"},
    {"svd", DO(std::apply(recomposed, pg::svd(x[0]))), DO(x[0]), {{{2, 5, 3}}, {{2, 9}}, {{3, 3}}, {{0, 2, 2}}, {{3, 0}}},
     DO(pg::svd(pg::ones({3}))), "is not [..., m, n]"},
    {"eigh", DO(std::apply([](T w, T v) { return recomposed(v, w, pg::transpose(v)); }, pg::eigh(x[0] + pg::transpose(x[0])))),
     DO(x[0] + pg::transpose(x[0])), squares, DO(pg::eigh(x[0])), "not symmetric"},
    {"layer_norm", DO(pg::layer_norm(x[0], x[1], x[2])),
     EACH(x[0].shape(), layer_norm(x[0], i) * at(x[1], i) + at(x[2], i)),
     {{{2, 11, 19}, {19}, {19}}, {{0, 4}, {4}, {4}}, {{3, 1}, {1}, {1}}, {{16}, {16}, {16}}},
     DO(pg::layer_norm(x[0], pg::ones({3}))), "must match the last axis"},
    {"attention", DO(pg::attention(x[0], x[1], x[2], {.bias = with_rank_of(x[0], x[3]), .mask = with_rank_of(x[0], striped_mask(x))})), attention,
     {{{2, 3, 5, 4}, {2, 3, 7, 4}, {2, 3, 7, 3}, {3, 5, 7}}, {{2, 53, 9}, {1, 19, 9}, {1, 19, 17}, {2, 1, 19}},
      {{0, 4}, {3, 4}, {3, 2}, {}}, {{2, 4, 1}, {2, 1, 1}, {2, 1, 1}, {4, 1}}, {{0, 2, 4}, {0, 3, 4}, {0, 3, 2}, {3}}},
     DO(pg::attention(x[0], x[1], x[2], {.key_mask = pg::full({7}, -1e9)})), "a mask holds 1 to keep and 0"},

    {"causal attention with a scale", DO(pg::attention(x[0], x[1], x[1], {.causal = true, .scale = 0.25})),
     DO(pg::attention(x[0] / 2, x[1], x[1], {.mask = with_rank_of(x[0], pg::tril(pg::ones({size(x[0], -2), size(x[1], -2)})))})),
     {{{2, 19, 4}, {2, 19, 4}}, {{5, 4}, {2, 4}}, {{0, 4}, {3, 4}}}, DO(pg::attention(x[0], x[1], x[1], {.scale = infinity})),
     "must be finite"},
    {"attention of a lone query or a wide head", DO(pg::attention(x[0], x[1], x[1])),
     DO(pg::attention(x[0], x[1], x[1], {.key_mask = pg::ones({size(x[1], -2)})})), {{{2, 1, 3}, {2, 65, 3}}, {{2, 192}, {65, 192}}},
     DO(pg::attention(x[0], x[1], x[0])), "do not fit"},

    {"cross_entropy", DO(pg::cross_entropy(x[0], labels(x[0]), weights(x[0]))),
     DO(weighted_mean(x[0], [&](Index k) { return -log_softmax(x[0], {k, k % 3}, 1); })),
     {{{7, 19}}, {{0, 3}}, {{5, 3}}}, DO(pg::cross_entropy(x[0], labels(x[0]) + 17)), "index 19 is outside"},
    {"soft cross_entropy", DO(pg::cross_entropy(x[0], pg::softmax(x[1]), weights(x[0]))),
     DO(weighted_mean(x[0], [&](Index row) {
       return -TOTAL(size(x[0], 1), std::exp(log_softmax(x[1], {row, k}, 1)) * log_softmax(x[0], {row, k}, 1));
     })),
     {{{7, 5}, {7, 5}}, {{0, 3}, {0, 3}}}, DO(pg::cross_entropy(x[0], x[1])), "a probability lies outside"},
    {"binary_cross_entropy", DO(pg::binary_cross_entropy(x[0], pg::sigmoid(x[1]), weights(x[0]))),
     DO(weighted_mean(x[0], [&](Index k) {
       return softplus(at(x[0], {k})) - at(x[0], {k}) * logistic(at(x[1], {k}));
     })),
     {{{19}, {19}}, {{0}, {0}}}, DO(pg::binary_cross_entropy(x[0], x[1])), "outside [0, 1]"},
    {"squared_error", DO(pg::squared_error(x[0], x[1], weights(x[0]))),
     DO(weighted_mean(x[0], [&](Index k) { return std::pow(at(x[0], {k}) - at(x[1], {k}), 2); })),
     {{{19}, {19}}, {{0}, {0}}}, DO(pg::squared_error(x[0], pg::unsqueeze(x[1], 1))), "must be [19]"},
    {"l1_loss", DO(pg::l1_loss(x[0], x[1], weights(x[0]))),
     DO(weighted_mean(x[0], [&](Index k) { return std::abs(at(x[0], {k}) - at(x[1], {k})); })),
     {{{19}, {19}}, {{0}, {0}}}, DO(pg::l1_loss(x[0], pg::unsqueeze(x[1], 1))), "must be [19]"},
  };
}
// clang-format on
