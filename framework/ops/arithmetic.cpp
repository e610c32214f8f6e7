#include "arithmetic.hpp"

#include "../kernels/reduce.hpp"
#include "creation.hpp"
#include "definition.hpp"
#include "functions.hpp"
#include "reductions.hpp"

namespace pairgrad {
namespace {

using detail::map_result;
using kernels::Array;
using kernels::Formula;
using kernels::map_over;
using T = const Tensor&;

// Both operands in one type, no narrower than `least`.
struct Operands {
  std::array<Tensor, 2> tensors;
  Shape shape;

  Operands(std::string_view name, const Operand& left, const Operand& right, DType least = DType::int64)
      : shape(broadcast_shapes(name, left.tensor().shape(), right.tensor().shape())) {
    const DType dtype = std::max({least, left.least_dtype(), right.least_dtype()});
    tensors = {left.as(dtype), right.as(dtype)};
  }
};

// An operation on `a` and `b`. Each derivative gets the result's gradient `g`, and gives a gradient in the result's
// shape.
struct Binary {
  using Rule = Tensor (*)(T g, T a, T b);
  using Fused = Array (*)(Array g, const Call& call);

  const char* name;
  Formula forward;
  Rule d_a, d_b;
  Fused fused_a, fused_b;
  Reads reads;
};

// An operand that was broadcast was used many times, so its gradient is the sum over those uses.
Tensor binary(const Operands& operands, const Binary& f) {
  const auto rule = [d_a = f.d_a, d_b = f.d_b](T g, const Call& call, InputGradients& inputs) {
    if (inputs.wanted(0)) inputs.add(0, sum_to(d_a(g, call.inputs[0], call.inputs[1]), inputs.shape(0)));
    if (inputs.wanted(1)) inputs.add(1, sum_to(d_b(g, call.inputs[0], call.inputs[1]), inputs.shape(1)));
  };
  const auto fused = [d_a = f.fused_a, d_b = f.fused_b](Array g, const Call& call, InputGradients& inputs) {
    if (inputs.wanted(1)) {
      Array own = inputs.wanted(0) ? g : std::exchange(g, {});  // Only the last user may write over it.
      inputs.add(1, kernels::sum_to(d_b(std::move(own), call), inputs.shape(1)));
    }
    if (inputs.wanted(0)) inputs.add(0, kernels::sum_to(d_a(std::move(g), call), inputs.shape(0)));
  };
  return dispatch({.name = f.name,
                   .shape = operands.shape,
                   .dtype = operands.tensors[0].dtype(),
                   .forward = [formula = f.forward](Call& call) { return map_result(call, formula, call[0], call[1]); },
                   .rule = rule,
                   .fused = fused,
                   .reads = f.reads,
                   .tiling = {element_wise}},
                  operands.tensors);
}

// Three kinds of fused derivative: 1, a function of the gradient and one operand, and a function of it and both.
Array passed_on(Array g, const Call& /*call*/) { return g; }

template <std::size_t Input, Formula F>
Array with_operand(Array g, const Call& call) {
  return map_over(F, std::move(g), call[Input]);
}

template <Formula F, std::size_t First = 0>
Array with_both(Array g, const Call& call) {
  return map_over(F, std::move(g), call[First], call[1 - First]);
}

// What `a` gets of the gradient of maximum(a, b).
Tensor share_of_larger(T g, T a, T b) { return where(a == b, g / 2, where(a < b, 0, g)); }

// g b / (a² + b²), or 0 at the origin. It works in units of the larger of the two, so that no square leaves the range.
Tensor over_squared_length(T g, T a, T b) {
  const Tensor larger = maximum(abs(detail::constant(a)), abs(detail::constant(b)));
  const Tensor unit = where(larger, larger, 1);
  return g * (b / unit) / where(larger, square(a / unit) + square(b / unit), 1) / unit;
}

// The whole number of times that `b` was taken from `a` to leave a % b.
Tensor quotient_of(T a, T b) { return floor((a - a % b) / b + 0.5); }

// `first` is 1 to swap the operands.
Tensor compare(const char* name, const Operand& left, const Operand& right, Formula holds, std::size_t first = 0) {
  const Operands operands(name, left, right, DType::boolean);
  const auto forward = [=](Call& call) {
    Array out = call.into.defined() ? std::move(call.into) : kernels::empty(call.shape, DType::boolean);
    kernels::map_into(out, holds, call[first], call[1 - first]);
    return out;
  };
  return dispatch(
      {.name = name, .shape = operands.shape, .dtype = DType::boolean, .forward = forward, .tiling = {element_wise}},
      operands.tensors);
}

Index whole_power(Index base, Index exponent) {
  require(exponent >= 0, "pow: an integer has no integer power {}; make the base or the exponent a float", exponent);
  if (base >= -1 && base <= 1) return exponent == 0 ? 1 : exponent % 2 == 0 ? base * base : base;
  Index result = 1;
  for (Index i = 0; i < exponent; ++i) {
    require(!__builtin_mul_overflow(result, base, &result),
            "pow: {} to the power {} does not fit in int64; make the base or the exponent a float", base, exponent);
  }
  return result;
}

}  // namespace

Tensor operator+(const Operand& left, const Operand& right) {
  return binary({"add", left, right}, {.name = "add",
                                       .forward = Formula::add,
                                       .d_a = [](T g, T, T) { return g; },
                                       .d_b = [](T g, T, T) { return g; },
                                       .fused_a = passed_on,
                                       .fused_b = passed_on,
                                       .reads = reads::nothing});
}

Tensor operator-(const Operand& left, const Operand& right) {
  return binary({"subtract", left, right},
                {.name = "subtract",
                 .forward = Formula::subtract,
                 .d_a = [](T g, T, T) { return g; },
                 .d_b = [](T g, T, T) { return -g; },
                 .fused_a = passed_on,
                 .fused_b = [](Array g, const Call&) { return map_over(Formula::negate, std::move(g)); },
                 .reads = reads::nothing});
}

Tensor operator*(const Operand& left, const Operand& right) {
  return binary({"multiply", left, right}, {.name = "multiply",
                                            .forward = Formula::multiply,
                                            .d_a = [](T g, T, T b) { return g * b; },
                                            .d_b = [](T g, T a, T) { return g * a; },
                                            .fused_a = with_operand<1, Formula::multiply>,
                                            .fused_b = with_operand<0, Formula::multiply>,
                                            .reads = reads::factors});
}

Tensor operator/(const Operand& left, const Operand& right) {
  return binary({"divide", left, right, DType::float32}, {.name = "divide",
                                                          .forward = Formula::divide,
                                                          .d_a = [](T g, T, T b) { return g / b; },
                                                          .d_b = [](T g, T a, T b) { return -g * (a / b / b); },
                                                          .fused_a = with_operand<1, Formula::divide>,
                                                          .fused_b = with_both<Formula::divisor_gradient>,
                                                          .reads = reads::factors | reads::inputs(1)});
}

Tensor operator%(const Operand& left, const Operand& right) {
  const Operands operands("remainder", left, right);
  const Tensor& divisor = operands.tensors[1];
  require(is_float(divisor.dtype()) || all(divisor).item() != 0, "remainder: an integer is divided by 0");
  const auto fused_b = [](Array g, const Call& call) {
    return map_over(Formula::multiply, std::move(g), -quotient_of(call[0], call[1]));
  };
  return binary(operands,
                {.name = "remainder",
                 .forward = Formula::remainder,
                 .d_a = [](T g, T, T) { return g; },
                 .d_b = [](T g, T a, T b) { return -g * quotient_of(detail::constant(a), detail::constant(b)); },
                 .fused_a = passed_on,
                 .fused_b = fused_b,
                 .reads = reads::all_inputs});
}

Tensor operator-(const Tensor& x) { return x * -1; }

Tensor pow(const Operand& base, const Operand& exponent) {
  const Operands operands("pow", base, exponent);
  if (is_float(operands.tensors[0].dtype())) {
    // Small whole powers are exact as products, and far faster.
    const Tensor& x = operands.tensors[0];
    const double number = exponent.is_number() ? exponent.tensor().item() : 0;
    if (number == 2) return square(x);
    if (number == 3) return square(x) * x;
    if (number == 4) return square(square(x));
    // At a base of 0, the formulas would multiply 0 by infinity where the derivative is 0.
    return binary(operands, {.name = "pow",
                             .forward = Formula::power,
                             .d_a = [](T g, T a, T b) { return g * b * pow(a, where(a == 0 && b == 0, 0, b - 1)); },
                             .d_b = [](T g, T a, T b) { return g * pow(a, b) * log(where(a == 0 && b >= 0, 1, a)); },
                             .fused_a = with_both<Formula::base_gradient>,
                             .fused_b = with_both<Formula::exponent_gradient>,
                             .reads = reads::all_inputs});
  }
  const auto forward = [](Call& call) {
    const auto values = [&](int i) { return Tensor(kernels::broadcast(call[i], call.shape)).to_vector<Index>(); };
    std::vector<Index> powers = values(0);
    std::transform(powers.begin(), powers.end(), values(1).begin(), powers.begin(), whole_power);
    return tensor(powers, call.shape).array();
  };
  return dispatch({.name = "pow", .shape = operands.shape, .dtype = DType::int64, .forward = forward},
                  operands.tensors);
}

Tensor atan2(const Operand& y, const Operand& x) {
  const auto fused_x = [](Array g, const Call& call) {
    return map_over(Formula::negate, with_both<Formula::atan2_gradient, 1>(std::move(g), call));
  };
  return binary({"atan2", y, x, DType::float32}, {.name = "atan2",
                                                  .forward = Formula::atan2,
                                                  .d_a = over_squared_length,
                                                  .d_b = [](T g, T a, T b) { return -over_squared_length(g, b, a); },
                                                  .fused_a = with_both<Formula::atan2_gradient>,
                                                  .fused_b = fused_x,
                                                  .reads = reads::all_inputs});
}

Tensor minimum(const Operand& left, const Operand& right) {
  const Tensor result = binary({"minimum", left, right}, {.name = "minimum",
                                                          .forward = Formula::minimum,
                                                          .d_a = [](T g, T a, T b) { return share_of_larger(g, b, a); },
                                                          .d_b = share_of_larger,
                                                          .fused_a = with_both<Formula::smaller_share>,
                                                          .fused_b = with_both<Formula::smaller_share, 1>,
                                                          .reads = reads::all_inputs});
  return detail::as_type(result, std::max(left.least_dtype(), right.least_dtype()));
}

Tensor maximum(const Operand& left, const Operand& right) {
  const Tensor result = binary({"maximum", left, right}, {.name = "maximum",
                                                          .forward = Formula::maximum,
                                                          .d_a = share_of_larger,
                                                          .d_b = [](T g, T a, T b) { return share_of_larger(g, b, a); },
                                                          .fused_a = with_both<Formula::larger_share>,
                                                          .fused_b = with_both<Formula::larger_share, 1>,
                                                          .reads = reads::all_inputs});
  return detail::as_type(result, std::max(left.least_dtype(), right.least_dtype()));
}

Tensor clamp(const Tensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  require(low || high, "clamp: it needs a low bound, a high one or both");
  require(!low || !high || any(*low > *high).item() == 0, "clamp: low is above high");
  const auto bounded = [&](Tensor y) {
    if (low) y = maximum(y, *low);
    return high ? minimum(y, *high) : y;
  };
  if (!is_float(std::max({x.dtype(), low.value_or(0).least_dtype(), high.value_or(0).least_dtype()})))
    return bounded(x);
  // Minimum and maximum alone would halve the gradient of a value that lies on a bound.
  return where(!low ? x <= *high : !high ? x >= *low : x >= *low && x <= *high, x, bounded(detail::constant(x)));
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  require(mask.dtype() == DType::boolean,
          "masked_fill: the mask must be bool, and true where to fill, but is {}; for a mask that is 1 to keep, pass "
          "mask == 0",
          mask.dtype());
  require(broadcasts_to(mask.shape(), x.shape()) && value.tensor().rank() == 0,
          "masked_fill: the mask {} must broadcast to {}, and the value {} must be one number", mask.shape(), x.shape(),
          value.tensor().shape());
  return where(mask, value.as(x.dtype()), x);
}

bool allclose(const Operand& a, const Operand& b, double rtol, double atol, Flag equal_nan) {
  require(rtol >= 0 && atol >= 0, "allclose: the tolerances must not be negative, but are {} and {}", rtol, atol);
  const auto [x, y] = Operands("allclose", a, b).tensors;
  const Tensor gap = abs(x - y);
  const Tensor is_close = x == y || (gap <= atol + rtol * abs(y) && gap * 0 == 0);
  return all(equal_nan ? is_close || (isnan(x) && isnan(y)) : is_close).item() != 0;
}

Tensor where(const Tensor& condition, const Operand& yes, const Operand& no) {
  const Operands operands("where", yes, no, DType::boolean);
  const auto& [a, b] = operands.tensors;
  static constexpr Formula pick = Formula::unless_zero;
  const auto forward = [](Call& call) { return map_result(call, pick, call[0], call[1], call[2]); };
  const auto rule = [](T g, const Call& call, InputGradients& inputs) {
    if (inputs.wanted(1)) inputs.add(1, sum_to(where(call.inputs[0], g, 0), inputs.shape(1)));
    if (inputs.wanted(2)) inputs.add(2, sum_to(where(call.inputs[0], 0, g), inputs.shape(2)));
  };
  const Tensor result = dispatch({.name = "where",
                                  .shape = broadcast_shapes("where", condition.shape(), operands.shape),
                                  .dtype = a.dtype(),
                                  .forward = forward,
                                  .rule = rule,
                                  .reads = reads::inputs(0),
                                  .tiling = {element_wise}},
                                 {detail::as_type(condition, DType::boolean), a, b});
  return detail::as_type(result, std::max(yes.least_dtype(), no.least_dtype()));
}

Tensor operator==(const Operand& left, const Operand& right) { return compare("==", left, right, Formula::equal); }
Tensor operator!=(const Operand& left, const Operand& right) { return compare("!=", left, right, Formula::not_equal); }
Tensor operator<(const Operand& left, const Operand& right) { return compare("<", left, right, Formula::less); }
Tensor operator<=(const Operand& left, const Operand& right) {
  return compare("<=", left, right, Formula::less_or_equal);
}
Tensor operator>(const Operand& left, const Operand& right) { return compare(">", left, right, Formula::less, 1); }
Tensor operator>=(const Operand& left, const Operand& right) {
  return compare(">=", left, right, Formula::less_or_equal, 1);
}

Tensor operator&&(const Tensor& left, const Tensor& right) {
  return compare("&&", cast(left, DType::boolean), cast(right, DType::boolean), Formula::minimum);
}

Tensor operator||(const Tensor& left, const Tensor& right) {
  return compare("||", cast(left, DType::boolean), cast(right, DType::boolean), Formula::maximum);
}

Tensor operator!(const Tensor& x) { return x == false; }

}  // namespace pairgrad
