#include "arithmetic.hpp"

#include "../kernels/on_xtensor.hpp"
#include "../kernels/reduce.hpp"
#include "creation.hpp"
#include "functions.hpp"
#include "mapping.hpp"
#include "reductions.hpp"

namespace pairgrad {
namespace {

using detail::map_result;
using kernels::Array;
using kernels::Formula;
using kernels::map;
using kernels::map_over;
using kernels::sum_to;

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

// `d_left` and `d_right` take the gradient and the call, and give a gradient in the result's shape.
template <class DLeft, class DRight>
Tensor binary(const char* name, const Operands& operands, Formula forward, Reads reads, DLeft d_left, DRight d_right) {
  return operate({.name = name,
                  .axes = element_wise,
                  .shape = operands.shape,
                  .dtype = operands.tensors[0].dtype(),
                  .forward = [=](Call& call) { return map_result(call, forward, call[0], call[1]); },
                  .reads = reads,
                  .backward =
                      [=](Array grad, const Call& call, InputGradients& inputs) {
                        if (inputs.wanted(1)) {
                          Array own = inputs.wanted(0) ? grad : std::exchange(grad, {});
                          inputs.add(1, sum_to(d_right(std::move(own), call), inputs.shape(1)));
                        }
                        if (inputs.wanted(0)) inputs.add(0, sum_to(d_left(std::move(grad), call), inputs.shape(0)));
                      }},
                 operands.tensors);
}

// Three kinds of derivative: 1, a function of the gradient and one operand, and a function of it and both.
constexpr auto unchanged = [](Array grad, const Call& /*call*/) { return grad; };

template <std::size_t Input, Formula F>
constexpr auto with_operand = [](Array grad, const Call& call) { return map_over(F, std::move(grad), call[Input]); };

template <Formula F, std::size_t First = 0>
constexpr auto with_both =
    [](Array grad, const Call& call) { return map_over(F, std::move(grad), call[First], call[1 - First]); };

template <Formula Share>
Tensor extreme(const char* name, const Operand& left, const Operand& right, Formula forward) {
  const Tensor result = binary(name, {name, left, right}, forward, {0b11}, with_both<Share>, with_both<Share, 1>);
  return cast(result, std::max(left.least_dtype(), right.least_dtype()));
}

Tensor compare(const char* name, const Operand& left, const Operand& right, Formula holds, std::size_t first = 0) {
  const Operands operands(name, left, right);
  const auto forward = [=](Call& call) {
    return kernels::cast(map(holds, call[first], call[1 - first]), DType::boolean);
  };
  return operate({name, element_wise, operands.shape, DType::boolean, forward}, operands.tensors);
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
  return binary("add", {"add", left, right}, Formula::add, {}, unchanged, unchanged);
}

Tensor operator-(const Operand& left, const Operand& right) {
  return binary("subtract", {"subtract", left, right}, Formula::subtract, {}, unchanged,
                [](Array grad, const Call&) { return map_over(Formula::negate, std::move(grad)); });
}

Tensor operator*(const Operand& left, const Operand& right) {
  const Operands factors("multiply", left, right);
  return binary("multiply", factors, Formula::multiply, partners_of(factors.tensors[0], factors.tensors[1]),
                with_operand<1, Formula::multiply>, with_operand<0, Formula::multiply>);
}

Tensor operator/(const Operand& left, const Operand& right) {
  const Operands operands("divide", left, right, DType::float32);
  return binary("divide", operands, Formula::divide, {is_tracked(operands.tensors[1]) ? 0b11U : 0b10U},
                with_operand<1, Formula::divide>, with_both<Formula::divisor_gradient>);
}

Tensor operator-(const Tensor& x) { return x * -1; }

Tensor pow(const Operand& base, const Operand& exponent) {
  const Operands operands("pow", base, exponent);
  if (is_float(operands.tensors[0].dtype())) {
    return binary("pow", operands, Formula::power, {0b11}, with_both<Formula::base_gradient>,
                  with_both<Formula::exponent_gradient>);
  }
  const auto forward = [](Call& call) {
    const auto values = [&](int i) { return Tensor(kernels::broadcast(call[i], call.shape)).to_vector<Index>(); };
    std::vector<Index> powers = values(0);
    std::transform(powers.begin(), powers.end(), values(1).begin(), powers.begin(), whole_power);
    return tensor(powers, call.shape).array();
  };
  return compute(operate({"pow", element_wise, operands.shape, DType::int64, forward}, operands.tensors));
}

Tensor atan2(const Operand& y, const Operand& x) {
  const Operands operands("atan2", y, x, DType::float32);
  const auto forward = [](Call& call) {
    return kernels::atan2(kernels::broadcast(call[0], call.shape), kernels::broadcast(call[1], call.shape));
  };
  const auto backward = [](const Tensor& grad, const Call& call, InputGradients& inputs) {
    const Tensor squares = square(call.inputs[0]) + square(call.inputs[1]);
    const Tensor share = where(squares, grad / squares, 0);
    if (inputs.wanted(0)) inputs.add(0, sum_to(share * call.inputs[1], inputs.shape(0)));
    if (inputs.wanted(1)) inputs.add(1, sum_to(-share * call.inputs[0], inputs.shape(1)));
  };
  return operate({"atan2", element_wise, operands.shape, operands.tensors[0].dtype(), forward, {0b11}, backward},
                 operands.tensors);
}

Tensor minimum(const Operand& left, const Operand& right) {
  return extreme<Formula::smaller_share>("minimum", left, right, Formula::minimum);
}

Tensor maximum(const Operand& left, const Operand& right) {
  return extreme<Formula::larger_share>("maximum", left, right, Formula::maximum);
}

Tensor clamp(const Tensor& x, const Operand& low, const Operand& high) {
  const std::vector<bool> crossed = (low > high).to_vector<bool>();
  require(std::find(crossed.begin(), crossed.end(), true) == crossed.end(), "clamp: low is above high");
  // Minimum and maximum alone would halve the gradient of a value that lies on a bound.
  return where(x >= low && x <= high, x, minimum(maximum(x.traced({}), low), high));
}

Tensor where(const Tensor& condition, const Operand& yes, const Operand& no) {
  const Operands operands("where", yes, no);
  const auto& [a, b] = operands.tensors;
  static constexpr Formula pick = Formula::unless_zero;
  const Tensor result = operate(
      {.name = "where",
       .axes = element_wise,
       .shape = broadcast_shapes("where", condition.shape(), operands.shape),
       .dtype = a.dtype(),
       .forward =
           [](Call& call) { return map_result(call, pick, kernels::cast(call[0], call[1].dtype), call[1], call[2]); },
       .reads = {0b001},
       .backward =
           [](const Array& grad, const Call& call, InputGradients& inputs) {
             const Array chosen = kernels::cast(call[0], grad.dtype);
             const Array zero = kernels::zeros({}, grad.dtype);
             if (inputs.wanted(1)) inputs.add(1, sum_to(map(pick, chosen, grad, zero), inputs.shape(1)));
             if (inputs.wanted(2)) inputs.add(2, sum_to(map(pick, chosen, zero, grad), inputs.shape(2)));
           }},
      {cast(condition, DType::boolean), a, b});
  return cast(result, std::max(yes.least_dtype(), no.least_dtype()));
}

Tensor operator==(const Operand& left, const Operand& right) { return compare("==", left, right, Formula::equal); }
Tensor operator!=(const Operand& left, const Operand& right) { return !(left == right); }
Tensor operator<(const Operand& left, const Operand& right) { return compare("<", left, right, Formula::less); }
Tensor operator<=(const Operand& left, const Operand& right) {
  return compare("<=", left, right, Formula::less_or_equal);
}
Tensor operator>(const Operand& left, const Operand& right) { return compare(">", left, right, Formula::less, 1); }
Tensor operator>=(const Operand& left, const Operand& right) {
  return compare(">=", left, right, Formula::less_or_equal, 1);
}

Tensor operator&&(const Tensor& left, const Tensor& right) {
  broadcast_shapes("&&", left.shape(), right.shape());
  return where(left, cast(right, DType::boolean), false);
}

Tensor operator||(const Tensor& left, const Tensor& right) {
  broadcast_shapes("||", left.shape(), right.shape());
  return where(left, true, cast(right, DType::boolean));
}

Tensor operator!(const Tensor& x) { return x == 0; }

}  // namespace pairgrad
