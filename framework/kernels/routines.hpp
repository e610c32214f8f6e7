#pragma once

#include "blocks.hpp"
#include "lookahead.hpp"

// The innermost loops, which vector/ has once for each instruction set. They work on raw memory, on one thread.
namespace pairgrad::kernels {

/// An element-wise function; vector/formulas.cpp says what each is. Those up to `unless_zero` also take integers and
/// bools.
enum class Formula {
  add,
  subtract,
  multiply,
  minimum,
  maximum,
  equal,
  not_equal,
  less,
  less_or_equal,
  remainder,
  unless_zero,
  negate,
  divide,
  divisor_gradient,
  power,
  base_gradient,
  exponent_gradient,
  smaller_share,
  larger_share,
  sin,
  cos,
  floor,
  atan2,
  atan2_gradient,
  acos,
  erf,
  sign,
  exp,
  log,
  log1p,
  rsqrt,
  rsqrt_gradient,
  sqrt,
  sqrt_gradient,
  length_gradient,
  tanh,
  tanh_gradient,
  tanh_second,
  square,
  square_gradient,
  abs,
  abs_gradient,
  sigmoid,
  sigmoid_gradient,
  sigmoid_second,
  relu,
  relu_gradient,
  leaky_relu,
  leaky_relu_gradient,
  silu,
  silu_gradient,
  silu_second,
  normal_distribution,
  gelu,
  gelu_gradient,
  gelu_second,
  softplus,
  softplus_gradient,
  softplus_second,
  logistic_loss,
  logistic_loss_gradient,
  weighted_log,
  surprise,
  surprise_gradient,
};

/// What LayerNorm keeps of a row. The mean is that of the row less its first value, which keeps the digits that a large
/// common part would swallow.
template <class T>
struct Moments {
  T mean;
  T inverse_deviation;
};

/// One head of attention: its share of each array in attention.hpp.
template <class T>
struct Head {
  Matrix<T> query, key, value, bias, mask, dropout, out, softmax;
  Matrix<T> d_out{}, d_query{}, d_key{}, d_value{}, d_bias{};
  // For the second derivative: the cotangents of the four gradients, and the gradient of `d_out`.
  Matrix<T> of_query{}, of_key{}, of_value{}, of_bias{}, d_d_out{};
  Index horizon = 0;  ///< If not 0, the first query sees only so many keys, and each later one sees one more.
};

/// One step of an optimizer. Adam has the running means of the gradient and of its square, and SGD
/// has a velocity, which `beta1` keeps.
struct Descent {
  double rate = 0, decay = 0, beta1 = 0, beta2 = 0, epsilon = 0;
  double mean_correction = 1, square_correction = 1;  ///< Adam's means start at zero, which these factors make up for.
  double scale = 1;                                   ///< Of the gradient, which clipping shrinks
};

template <class T>
struct Routines {
  using M = const Matrix<T>&;

  void (*copy)(M from, M to);
  /// out = a b + start
  void (*multiply)(M a, M b, M out, M start);
  /// Rearranges `b` into panels of `panel_width` columns, the last of which is padded, for `multiply_packed`.
  void (*pack)(M b, T* panels);
  void (*multiply_packed)(M a, const T* panels, M out, M start);
  Index panel_width;

  void (*normalize)(const T* x, const T* scale, const T* offset, T epsilon, Index rows, Index c, T* out,
                    Moments<T>* moments);
  /// Adds onto `d_scale` and `d_offset`, and adds `start` to `d_x` unless it is null. `d_x` may be `start` or `grad`.
  void (*normalize_backward)(const T* grad, const T* x, const T* scale, const Moments<T>* moments, Index rows, Index c,
                             const T* start, T* d_x, T* d_scale, T* d_offset);
  /// Differentiates `normalize_backward`'s d_x, given its cotangent `h`. Adds onto `d_scale`.
  void (*normalize_second)(const T* h, const T* grad, const T* x, const T* scale, const Moments<T>* moments, Index rows,
                           Index c, T* d_grad, T* d_x, T* d_scale);
  void (*softmax)(const T* x, Index rows, Index count, bool take_log, T* out);
  void (*softmax_backward)(const T* grad, const T* y, Index rows, Index count, bool take_log, T* out);
  /// in [outer, count, inner] -> out [outer, inner]
  void (*sum)(const T* in, Index outer, Index count, Index inner, T* out);
  void (*max)(const T* in, Index outer, Index count, Index inner, T* out);
  /// Whether each value's magnitude is below the bound, which that of a NaN is not.
  bool (*all_below)(const T* x, Index count, T bound);
  /// grad and top [outer, inner], x [outer, count, inner] -> out, like x
  void (*max_backward)(const T* grad, const T* top, const T* x, Index outer, Index count, Index inner, T* out);

  double (*sum_of_squares)(const T* in, Index count);
  /// `old` and `next`, which may be the same, are the value and the moments, of which SGD's second is null. Returns the
  /// largest magnitude in `next`, or infinity if it holds a NaN.
  double (*descend)(const Descent& step, Index count, const T* gradient, const std::array<T*, 3>& old,
                    const std::array<T*, 3>& next);
  void (*move_towards)(const T* target, T share, Index count, const T* old, T* next);
  /// How many values of scratch memory a head needs. That starts as zeros, and may serve heads that are no larger in
  /// turn.
  Index (*attention_scratch)(const Head<T>& head);
  void (*attend)(const Head<T>& head, T* scratch);
  void (*attend_backward)(const Head<T>& head, T* scratch);
  void (*attend_second)(const Head<T>& head, T* scratch);
};

struct InstructionSet {
  const char* name;
  void (*map)(Formula formula, DType dtype, const Block& block);
  /// Copies operand 1 of the block to operand 0. A float must fit in int64 if it is to become one.
  void (*convert)(DType to, DType from, const Block& block);
  /// in [outer, count] -> out [outer]
  void (*sum_integers)(const Index* in, Index outer, Index count, Index* out);
  Routines<float> of_float;
  Routines<double> of_double;
};

/// The best that this processor has, unless PAIRGRAD_INSTRUCTIONS names a lower one.
const InstructionSet& chosen_set();

template <class T>
const Routines<T>& routines() {
  if constexpr (std::is_same_v<T, float>) {
    return chosen_set().of_float;
  } else {
    return chosen_set().of_double;
  }
}

}  // namespace pairgrad::kernels

namespace pairgrad {

/// The vector instructions in use: "baseline", which is SSE2 or NEON, "avx2" or "avx512".
std::string instruction_set();

}  // namespace pairgrad
