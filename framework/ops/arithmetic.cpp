#include "pairgrad/framework/ops/arithmetic.hpp"

#include "pairgrad/framework/kernels/reduce.hpp"
#include "pairgrad/framework/ops/mapping.hpp"

namespace pairgrad {
namespace {

using detail::map_over;
using detail::map_result;
using kernels::Array;
using kernels::choose;
using kernels::indicator;
using kernels::map;
using kernels::sum_to;

constexpr bool integers_too = true;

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
template <bool Integers, class Forward, class DLeft, class DRight>
Tensor binary(const char* name, const Operands& operands, Forward forward, Reads reads, DLeft d_left, DRight d_right) {
  return operate({.name = name,
                  .axes = element_wise,
                  .shape = operands.shape,
                  .dtype = operands.tensors[0].dtype(),
                  .forward = [=](Call& call) { return map_result<Integers>(call, forward, call[0], call[1]); },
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

template <std::size_t Input, class F>
auto with_operand(F f) {
  return [=](Array grad, const Call& call) { return map_over(f, std::move(grad), call[Input]); };
}

template <class F>
auto with_both(F f) {
  return [=](Array grad, const Call& call) { return map_over(f, std::move(grad), call[0], call[1]); };
}

// The gradient's share for `a`, which wins where `beats(a, b)`.
template <class Beats>
auto winners_share(Beats beats) {
  return [=]<class V>(V grad, V a, V b) { return choose(a == b, grad * V(0.5), choose(beats(b, a), V(0), grad)); };
}

template <class Forward, class Beats>
Tensor extreme(const char* name, const Operand& left, const Operand& right, Forward forward, Beats beats) {
  const Tensor result =
      binary<integers_too>(name, {name, left, right}, forward, {0b11}, with_both(winners_share(beats)),
                           with_both([=](auto grad, auto a, auto b) { return winners_share(beats)(grad, b, a); }));
  return cast(result, std::max(left.least_dtype(), right.least_dtype()));
}

template <class Holds>
Tensor compare(const char* name, const Operand& left, const Operand& right, Holds holds) {
  const Operands operands(name, left, right);
  const auto forward = [=](Call& call) {
    const auto test = [=]<class V>(V x, V y) { return indicator<V>(holds(x, y)); };
    return kernels::cast(map<integers_too>(test, call[0], call[1]), DType::boolean);
  };
  return operate({name, element_wise, operands.shape, DType::boolean, forward}, operands.tensors);
}

constexpr auto power = [](auto base, auto exponent) {
  return kernels::lane_by_lane([](auto x, auto y) { return std::pow(x, y); }, base, exponent);
};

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
  return binary<integers_too>("add", {"add", left, right}, std::plus<>{}, {}, unchanged, unchanged);
}

Tensor operator-(const Operand& left, const Operand& right) {
  return binary<integers_too>("subtract", {"subtract", left, right}, std::minus<>{}, {}, unchanged,
                              [](Array grad, const Call&) { return map_over(std::negate<>{}, std::move(grad)); });
}

Tensor operator*(const Operand& left, const Operand& right) {
  const Operands factors("multiply", left, right);
  return binary<integers_too>("multiply", factors, std::multiplies<>{},
                              partners_of(factors.tensors[0], factors.tensors[1]), with_operand<1>(std::multiplies<>{}),
                              with_operand<0>(std::multiplies<>{}));
}

Tensor operator/(const Operand& left, const Operand& right) {
  const Operands operands("divide", left, right, DType::float32);
  return binary<false>("divide", operands, std::divides<>{}, {is_tracked(operands.tensors[1]) ? 0b11U : 0b10U},
                       with_operand<1>(std::divides<>{}),
                       with_both([](auto grad, auto a, auto b) { return -grad * (a / b / b); }));
}

Tensor operator-(const Tensor& x) { return x * -1; }

Tensor pow(const Operand& base, const Operand& exponent) {
  if (!is_float(base.least_dtype()) && !is_float(exponent.least_dtype())) {
    const Operands operands("pow", base, exponent);
    const auto forward = [](Call& call) {
      const auto whole = []<class V>(V a, V b) {
        if constexpr (std::is_integral_v<V>) return whole_power(a, b);
        return a;
      };
      return map_result<integers_too>(call, whole, call[0], call[1]);
    };
    return compute(operate({"pow", element_wise, operands.shape, DType::int64, forward}, operands.tensors));
  }
  return binary<false>(
      "pow", {"pow", base, exponent, DType::float32}, power, {0b11},
      with_both([]<class V>(V grad, V a, V b) { return choose(b == V(0), V(0), grad * b * power(a, b - V(1))); }),
      with_both([]<class V>(V grad, V a, V b) {
        return choose(a == V(0) && b >= V(0), V(0), grad * power(a, b) * kernels::logarithm(a));
      }));
}

Tensor minimum(const Operand& left, const Operand& right) {
  return extreme(
      "minimum", left, right, [](auto a, auto b) { return kernels::smaller(a, b); }, std::less<>{});
}

Tensor maximum(const Operand& left, const Operand& right) {
  return extreme(
      "maximum", left, right, [](auto a, auto b) { return kernels::larger(a, b); }, std::greater<>{});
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
  static constexpr auto pick = []<class V>(V c, V x, V y) { return choose(c == V(0), y, x); };
  const Tensor result = operate({.name = "where",
                                 .axes = element_wise,
                                 .shape = broadcast_shapes("where", condition.shape(), operands.shape),
                                 .dtype = a.dtype(),
                                 .forward =
                                     [](Call& call) {
                                       return map_result<integers_too>(
                                           call, pick, kernels::cast(call[0], call[1].dtype), call[1], call[2]);
                                     },
                                 .reads = {0b001},
                                 .backward =
                                     [](const Array& grad, const Call& call, InputGradients& inputs) {
                                       const Array chosen = kernels::cast(call[0], grad.dtype);
                                       const Array zero = kernels::zeros({}, grad.dtype);
                                       if (inputs.wanted(1))
                                         inputs.add(1, sum_to(map(pick, chosen, grad, zero), inputs.shape(1)));
                                       if (inputs.wanted(2))
                                         inputs.add(2, sum_to(map(pick, chosen, zero, grad), inputs.shape(2)));
                                     }},
                                {cast(condition, DType::boolean), a, b});
  return cast(result, std::max(yes.least_dtype(), no.least_dtype()));
}

Tensor operator==(const Operand& left, const Operand& right) { return compare("==", left, right, std::equal_to<>{}); }
Tensor operator!=(const Operand& left, const Operand& right) { return !(left == right); }
Tensor operator<(const Operand& left, const Operand& right) { return compare("<", left, right, std::less<>{}); }
Tensor operator<=(const Operand& left, const Operand& right) { return compare("<=", left, right, std::less_equal<>{}); }
Tensor operator>(const Operand& left, const Operand& right) { return compare(">", left, right, std::greater<>{}); }
Tensor operator>=(const Operand& left, const Operand& right) {
  return compare(">=", left, right, std::greater_equal<>{});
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
