#include "pairgrad/framework/ops/arithmetic.hpp"

#include "pairgrad/framework/kernels/map.hpp"
#include "pairgrad/framework/kernels/reduce.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {
namespace {

using kernels::Array;
using kernels::choose;
using kernels::indicator;
using kernels::map;
using kernels::sum_to;

constexpr bool integers_too = true;

// Both operands in one type, no narrower than `least`.
std::array<Tensor, 2> promoted(std::string_view name, const Operand& left, const Operand& right,
                               DType least = DType::int64) {
  broadcast_shapes(name, left.tensor().shape(), right.tensor().shape());
  const DType dtype = std::max({least, left.least_dtype(), right.least_dtype()});
  return {cast(left.tensor(), dtype), cast(right.tensor(), dtype)};
}

// `d_left` and `d_right` take the gradient and both operands.
template <bool Integers, class Forward, class DLeft, class DRight>
Tensor binary(std::string_view name, const Operand& left, const Operand& right, Forward forward, DLeft d_left,
              DRight d_right) {
  const auto [a, b] = promoted(name, left, right, Integers ? DType::int64 : DType::float32);
  return record(name, map<Integers>(forward, a, b), {a, b}, [=, a = a, b = b](const Tensor& grad, auto& inputs) {
    if (inputs.wanted(0)) inputs.add(0, sum_to(map(d_left, grad, a, b), a.shape()));
    if (inputs.wanted(1)) inputs.add(1, sum_to(map(d_right, grad, a, b), b.shape()));
  });
}

// The gradient's share for `a`, which wins where `beats(a, b)`.
template <class Beats>
auto winners_share(Beats beats) {
  return [=]<class V>(V grad, V a, V b) { return choose(a == b, grad * V(0.5), choose(beats(b, a), V(0), grad)); };
}

template <class Forward, class Beats>
Tensor extreme(std::string_view name, const Operand& left, const Operand& right, Forward forward, Beats beats) {
  return binary<integers_too>(name, left, right, forward, winners_share(beats),
                              [=](auto grad, auto a, auto b) { return winners_share(beats)(grad, b, a); });
}

template <class Holds>
Tensor compare(std::string_view name, const Operand& left, const Operand& right, Holds holds) {
  const auto [a, b] = promoted(name, left, right);
  return kernels::cast(map<integers_too>([=]<class V>(V x, V y) { return indicator<V>(holds(x, y)); }, a, b),
                       DType::boolean);
}

constexpr auto power = [](auto base, auto exponent) {
  return kernels::lane_by_lane([](auto x, auto y) { return std::pow(x, y); }, base, exponent);
};

}  // namespace

Tensor operator+(const Operand& left, const Operand& right) {
  const auto [a, b] = promoted("add", left, right);
  return record("add", map<integers_too>(std::plus<>{}, a, b), {a, b},
                [shapes = std::array{a.shape(), b.shape()}](const Tensor& grad, auto& inputs) {
                  if (inputs.wanted(0)) inputs.add(0, sum_to(grad, shapes[0]));
                  if (inputs.wanted(1)) inputs.add(1, sum_to(grad, shapes[1]));
                });
}

Tensor operator-(const Operand& left, const Operand& right) {
  const auto [a, b] = promoted("subtract", left, right);
  return record("subtract", map<integers_too>(std::minus<>{}, a, b), {a, b},
                [shapes = std::array{a.shape(), b.shape()}](const Tensor& grad, auto& inputs) {
                  if (inputs.wanted(0)) inputs.add(0, sum_to(grad, shapes[0]));
                  if (inputs.wanted(1)) inputs.add(1, map(std::negate<>{}, sum_to(grad, shapes[1])));
                });
}

Tensor operator*(const Operand& left, const Operand& right) {
  const auto [a, b] = promoted("multiply", left, right);
  // A factor is kept only if the other one needs a gradient, so that masking holds on to nothing large.
  const std::array partners{is_tracked(a) ? b : Tensor{}, is_tracked(b) ? a : Tensor{}};
  return record("multiply", map<integers_too>(std::multiplies<>{}, a, b), {a, b},
                [partners, shapes = std::array{a.shape(), b.shape()}](const Tensor& grad, auto& inputs) {
                  for (const std::size_t i : {0, 1}) {
                    if (inputs.wanted(i)) inputs.add(i, sum_to(map(std::multiplies<>{}, grad, partners[i]), shapes[i]));
                  }
                });
}

Tensor operator/(const Operand& left, const Operand& right) {
  return binary<false>(
      "divide", left, right, std::divides<>{}, [](auto grad, auto /*a*/, auto b) { return grad / b; },
      [](auto grad, auto a, auto b) { return -grad * (a / b / b); });
}

Tensor operator-(const Tensor& x) { return x * -1; }

Tensor pow(const Operand& base, const Operand& exponent) {
  return binary<false>(
      "pow", base, exponent, power,
      []<class V>(V grad, V a, V b) { return choose(b == V(0), V(0), grad * b * power(a, b - V(1))); },
      []<class V>(V grad, V a, V b) {
        return choose(a == V(0) && b >= V(0), V(0), grad * power(a, b) * kernels::logarithm(a));
      });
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
  // Not minimum and maximum, which would halve the gradient of a value that lies on a bound.
  return where(x < low, low, where(x > high, high, x));
}

Tensor where(const Tensor& condition, const Operand& yes, const Operand& no) {
  const auto [a, b] = promoted("where", yes, no);
  broadcast_shapes("where", condition.shape(), broadcast_shapes("where", a.shape(), b.shape()));
  const Array chosen = kernels::cast(kernels::cast(condition, DType::boolean), a.dtype());
  const auto pick = []<class V>(V c, V x, V y) { return choose(c == V(0), y, x); };
  Tensor result = record("where", map<integers_too>(pick, chosen, a, b), {a, b},
                         [=, shapes = std::array{a.shape(), b.shape()}](const Tensor& grad, auto& inputs) {
                           const Array zero = kernels::zeros({}, grad.dtype());
                           if (inputs.wanted(0)) inputs.add(0, sum_to(map(pick, chosen, grad, zero), shapes[0]));
                           if (inputs.wanted(1)) inputs.add(1, sum_to(map(pick, chosen, zero, grad), shapes[1]));
                         });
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
