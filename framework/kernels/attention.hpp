#pragma once

#include "array.hpp"

namespace pairgrad::kernels {

/// All have one float type and a dense last axis. Query, key and value have the same leading axes.
struct AttentionInputs {
  Array query;        ///< [..., Q, d]
  Array key;          ///< [..., K, d], K > 0
  Array value;        ///< [..., K, e]
  Array bias;         ///< Omitted, or [..., K] that broadcasts to [..., Q, K]
  Array mask;         ///< Likewise
  Array dropout;      ///< Likewise
  Index horizon = 0;  ///< If above 0, as when causal, the first query sees so many keys and each next one more.
};

struct Attended {
  Array out;      ///< [..., Q, e]
  Array softmax;  ///< [..., Q, 2]: each row's largest logit and the inverse of its total, for the backward pass
};

struct AttentionGradients {
  Array query;
  Array key;
  Array value;
  Array bias;
};

/// Writes the result to `out`, which has a dense last axis, if that is given.
Attended attention(const AttentionInputs& in, const Array& out);

/// The bias's gradient is added onto `bias_total`, which is writable and contiguous, or omitted if none is wanted.
AttentionGradients attention_backward(const AttentionInputs& in, const Attended& forward, const Array& grad,
                                      Array bias_total);

/// Differentiates `attention_backward`, given the cotangents `of` its gradients; that of the bias may be omitted.
/// Returns the inputs' gradients in the same way, and writes that of `grad` to `d_grad`.
AttentionGradients attention_second(const AttentionInputs& in, const Array& softmax, const Array& grad,
                                    const AttentionGradients& of, Array bias_total, const Array& d_grad);

}  // namespace pairgrad::kernels
