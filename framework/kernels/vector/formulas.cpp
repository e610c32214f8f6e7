#include <numbers>

#include "math.hpp"

namespace pairgrad::kernels::PAIRGRAD_SET {
namespace {

// What a formula needs besides its inputs. An exponential of the last one is computed for several vectors at a time.
enum Needs { nothing, short_rows, decay, bell };

template <Needs What, class V>
V exponent_for(V x) {
  return What == decay ? x | V(-0.0) : V(-0.5) * x * x;
}

template <class T, Needs What, class F, std::size_t... Input>
[[gnu::flatten]] void map_rows(const Block& block, const F& f, std::index_sequence<Input...> /*inputs*/) {
  const Matrix<T> out = block.matrix<T>(0);
  const std::array in{block.matrix<T>(Input + 1)...};
  if constexpr (std::is_floating_point_v<T> && What == short_rows) {
    // Broadcasting along a short last axis, as of coordinates, makes rows of one vector, and leaves no time for set-up.
    if (out.columns < lanes<T>) {
      const FirstLanes<T> part(out.columns);
      const auto some_rows = [&](Index first, auto count) {
        Vec<T> values[count];  // All are loaded first, or each load would wait for the store that it overlaps.
        unrolled<count>([&](auto k) {
          values[k] = f(in[Input].column_stride == 0 ? Vec<T>(*in[Input].row(first + k))
                                                     : part.load(in[Input].row(first + k))...);
        });
        unrolled<count>([&](auto k) { part.store(out.row(first + k), values[k]); });
      };
      Index i = 0;
      for (; i + 8 <= out.rows; i += 8) some_rows(i, std::integral_constant<int, 8>{});
      for (; i < out.rows; ++i) some_rows(i, std::integral_constant<int, 1>{});
      return;
    }
  }
  for (Index i = 0; i < out.rows; ++i) {
    T* to = out.row(i);
    const std::array from{in[Input].row(i)...};
    if constexpr (std::is_integral_v<T>) {
      // The compiler vectorises a loop over dense inputs, so a broadcast one is written out for a run.
      constexpr Index run = 2048 / sizeof(T);
      std::array<std::array<T, run>, sizeof...(Input)> repeated;
      (std::fill_n(repeated[Input].data(), in[Input].column_stride == 0 ? std::min(run, out.columns) : 0, *from[Input]),
       ...);
      for (Index first = 0; first < out.columns; first += run) {
        const std::array<const T*, sizeof...(Input)> x{in[Input].column_stride == 0 ? repeated[Input].data()
                                                                                    : from[Input] + first...};
        for (Index j = 0, count = std::min(run, out.columns - first); j < count; ++j) to[first + j] = f(x[Input][j]...);
      }
    } else {
      if (((in[Input].column_stride != 0) && ...)) {
        for_each_group<T>(out.columns, [&](Index j, auto part, auto count) {
          Vec<T> values[count];
          if constexpr (What >= decay) {
            unrolled<count>([&](auto k) { values[k] = exponent_for<What>(part.load(from.back() + j + k * lanes<T>)); });
            exp_each<count>(values);
            unrolled<count>([&](auto k) { values[k] = f(part.load(from[Input] + j + k * lanes<T>)..., values[k]); });
          } else {
            unrolled<count>([&](auto k) { values[k] = f(part.load(from[Input] + j + k * lanes<T>)...); });
          }
          unrolled<count>([&](auto k) { part.store(to + j + k * lanes<T>, values[k]); });
        });
        continue;
      }
      const std::array repeated{Vec<T>(*from[Input])...};
      for_each_vector<T>(out.columns, [&](Index j, auto part) {
        const std::array x{(in[Input].column_stride == 0 ? repeated[Input] : part.load(from[Input] + j))...};
        if constexpr (What >= decay) {
          part.store(to + j, f(x[Input]..., exp_of_negative(exponent_for<What>(x.back()))));
        } else {
          part.store(to + j, f(x[Input]...));
        }
      });
    }
  }
}

// Calls a formula on as many of a block's inputs as it takes.
template <class T, class V>
struct Mapping {
  const Block& block;

  template <class F>
  static constexpr int arguments = std::is_invocable_v<F, V>         ? 1
                                   : std::is_invocable_v<F, V, V>    ? 2
                                   : std::is_invocable_v<F, V, V, V> ? 3
                                                                     : 4;

  template <class F>
  [[gnu::noinline]] void operator()(const F& f) const {
    map_rows<T, nothing>(block, f, std::make_index_sequence<arguments<F>>{});
  }
  // For arithmetic, which often broadcasts along a short last axis.
  template <class F>
  [[gnu::noinline]] void also_on_short_rows(const F& f) const {
    map_rows<T, short_rows>(block, f, std::make_index_sequence<arguments<F>>{});
  }
  // For one whose last argument is exp(-|x|) of the one before.
  template <class F>
  [[gnu::noinline]] void with_decay(const F& f) const {
    map_rows<T, decay>(block, f, std::make_index_sequence<arguments<F> - 1>{});
  }
  // Likewise with exp(-x² / 2).
  template <class F>
  [[gnu::noinline]] void with_bell(const F& f) const {
    map_rows<T, bell>(block, f, std::make_index_sequence<arguments<F> - 1>{});
  }
};

template <class T, class V>
void apply_to_any_type(Formula formula, const Block& block) {
  const Mapping<T, V> is{block};
  // clang-format off
  switch (formula) {
    case Formula::add: return is.also_on_short_rows([](V a, V b) { return a + b; });
    case Formula::subtract: return is.also_on_short_rows([](V a, V b) { return a - b; });
    case Formula::multiply: return is.also_on_short_rows([](V a, V b) { return a * b; });
    case Formula::minimum: return is([](V a, V b) { return smaller(a, b); });
    case Formula::maximum: return is([](V a, V b) { return larger(a, b); });
    case Formula::equal: return is([](V a, V b) { return indicator<V>(a == b); });
    case Formula::not_equal: return is([](V a, V b) { return choose(a == b, V(0), V(1)); });
    case Formula::less: return is([](V a, V b) { return indicator<V>(a < b); });
    case Formula::less_or_equal: return is([](V a, V b) { return indicator<V>(a <= b); });
    case Formula::remainder: return is([](V a, V b) { return modulo(a, b); });
    default: return is([](V condition, V yes, V no) { return choose(condition == V(0), no, yes); });
  }
  // clang-format on
}

// `g` is the gradient of the result `y`. A `_second` formula differentiates the `_gradient` before it by x or y,
// given the cotangent `h`.
template <class T>
void apply_to_floats(Formula formula, const Block& block) {
  using V = Vec<T>;
  const Mapping<T, V> is{block};
  // clang-format off
  switch (formula) {
    case Formula::negate: return is([](V x) { return -x; });
    case Formula::divide: return is.also_on_short_rows([](V a, V b) { return a / b; });
    case Formula::divisor_gradient: return is([](V g, V a, V b) { return -g * (a / b / b); });
    case Formula::power: return is([](V a, V b) { return power(a, b); });
    case Formula::base_gradient:
      return is([](V g, V a, V b) { return zero_where(b == V(0), g * b * power(a, b - V(1))); });
    case Formula::exponent_gradient:
      return is([](V g, V a, V b) { return zero_where(a == V(0) && b >= V(0), g * power(a, b) * logarithm(a)); });
    case Formula::smaller_share:
      return is([](V g, V a, V b) { return choose(a == b, g * V(0.5), zero_where(b < a, g)); });
    case Formula::larger_share:
      return is([](V g, V a, V b) { return choose(a == b, g * V(0.5), zero_where(b > a, g)); });
    case Formula::sin: return is([](V x) { return sine(x); });
    case Formula::cos: return is([](V x) { return cosine(x); });
    case Formula::floor: return is([](V x) { return rounded_down(x); });
    case Formula::atan2: return is([](V y, V x) { return angle(y, x); });
    case Formula::atan2_gradient:  // In units of the larger coordinate, so that no square leaves the range
      return is([](V g, V y, V x) {
        const V unit = larger(xsimd::abs(y), xsimd::abs(x)), u = x / unit, v = y / unit;
        return zero_where(unit == V(0), g * u / (u * u + v * v) / unit);
      });
    case Formula::acos: return is([](V x) { return arc_cosine(x); });
    case Formula::erf: return is([](V x) { return error_function(x); });
    case Formula::sign: return is([](V x) { return choose(x > V(0), V(1), choose(x < V(0), V(-1), x)); });
    case Formula::exp: return is([](V x) { return exponential(x); });
    case Formula::log: return is([](V x) { return logarithm(x); });
    case Formula::log1p: return is([](V x) { return logarithm_of_one_plus(x); });
    case Formula::rsqrt: return is([](V x) { return V(1) / square_root(x); });
    case Formula::rsqrt_gradient: return is([](V g, V y) { return V(-0.5) * g * y * y * y; });
    case Formula::sqrt: return is([](V x) { return square_root(x); });
    case Formula::sqrt_gradient: return is([](V g, V y) { return g / (y + y); });
    case Formula::length_gradient: return is([](V g, V y) { return zero_where(y == V(0), g / (y + y)); });
    case Formula::tanh: return is([](V x) { return hyperbolic_tangent(x); });
    case Formula::tanh_gradient: return is([](V g, V y) { return g * (V(1) - y * y); });
    case Formula::tanh_second: return is([](V h, V g, V y) { return V(-2) * h * g * y; });
    case Formula::square: return is([](V x) { return x * x; });
    case Formula::square_gradient: return is([](V g, V x) { return g * (x + x); });
    case Formula::abs: return is([](V x) { return xsimd::abs(x); });
    case Formula::abs_gradient: return is([](V g, V x) { return choose(x > V(0), g, choose(x < V(0), -g, V(0))); });
    case Formula::sigmoid: return is.with_decay([](V x, V e) { return logistic(x, e); });
    case Formula::sigmoid_gradient: return is([](V g, V y) { return g * y * (V(1) - y); });
    case Formula::sigmoid_second: return is([](V h, V g, V y) { return h * g * (V(1) - y - y); });
    case Formula::relu: return is([](V x) { return zero_where(x <= V(0), x); });
    case Formula::relu_gradient: return is([](V g, V y) { return zero_where(y <= V(0), g); });
    case Formula::leaky_relu: return is([](V x, V slope) { return choose(x > V(0), x, x * slope); });
    case Formula::leaky_relu_gradient: return is([](V g, V x, V slope) { return choose(x > V(0), g, g * slope); });
    case Formula::silu: return is.with_decay([](V x, V e) { return x * logistic(x, e); });
    case Formula::silu_gradient:
      return is.with_decay([](V g, V x, V e) { return g * logistic(x, e) * (V(1) + x * (V(1) - logistic(x, e))); });
    case Formula::silu_second:
      return is.with_decay([](V h, V g, V x, V e) {
        const V s = logistic(x, e);
        return h * g * s * (V(1) - s) * (V(2) + x * (V(1) - s - s));
      });
    case Formula::normal_distribution: return is.with_bell([](V x, V e) { return normal_distribution(x, e); });
    case Formula::gelu: return is.with_bell([](V x, V e) { return x * normal_distribution(x, e); });
    case Formula::gelu_gradient:
      return is.with_bell([](V g, V x, V e) { return g * (normal_distribution(x, e) + x * normal_density(e)); });
    case Formula::gelu_second:
      return is.with_bell([](V h, V g, V x, V e) { return h * g * (V(2) * normal_density(e) - x * (x * normal_density(e))); });
    case Formula::softplus: return is([](V x) { return soft_positive_part(x); });
    case Formula::softplus_gradient: return is.with_decay([](V g, V x, V e) { return g * logistic(x, e); });
    case Formula::softplus_second:
      return is.with_decay([](V h, V g, V /*x*/, V e) { return h * g * e / ((V(1) + e) * (V(1) + e)); });
    case Formula::logistic_loss:  // Of the target p and the logit x. Where x is infinite and right, it is 0.
      return is([](V p, V x) {
        const V wrong = choose(x > V(0), V(1) - p, p);
        return zero_where(wrong == V(0), wrong * xsimd::abs(x)) + soft_positive_part(-xsimd::abs(x));
      });
    case Formula::logistic_loss_gradient:
      return is.with_decay([](V g, V p, V x, V e) { return g * choose(x > V(0), V(1) - p - e / (V(1) + e), e / (V(1) + e) - p); });
    case Formula::weighted_log:
      return is([](V p, V log_q) { return zero_where(p == V(0) && log_q == V(-std::numeric_limits<T>::infinity()), p * log_q); });
    case Formula::surprise:
      return is([](V log_p, V number, V label) { return choose(number == label, -log_p, V(0)); });
    case Formula::surprise_gradient:
      return is([](V p, V g, V number, V label) {
        return zero_where(g == V(0), g * (p - indicator<V>(number == label)));
      });
    default: return apply_to_any_type<T, V>(formula, block);
  }
  // clang-format on
}

void apply(Formula formula, DType dtype, const Block& block) {
  if (dtype == DType::boolean) return apply_to_any_type<std::uint8_t, std::uint8_t>(formula, block);
  if (dtype == DType::int64) return apply_to_any_type<Index, Index>(formula, block);
  return dtype == DType::float32 ? apply_to_floats<float>(formula, block) : apply_to_floats<double>(formula, block);
}

}  // namespace

InstructionSet instructions() {
  InstructionSet set{nullptr, apply, nullptr, nullptr, {}, {}};
  for (const auto add :
       {add_products, add_layer_norm, add_softmax, add_reductions, add_attention, add_conversions, add_updates})
    add(set);
  return set;
}

}  // namespace pairgrad::kernels::PAIRGRAD_SET
