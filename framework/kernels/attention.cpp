#include "attention.hpp"

#include <vector>

#include "../runtime/threads.hpp"
#include "reduce.hpp"
#include "routines.hpp"

namespace pairgrad::kernels {
namespace {

template <class T>
void fill(const Matrix<T>& x, const T* row) {
  for (Index i = 0; i < x.rows && x.data; ++i)
    row ? std::copy_n(row, x.columns, x.row(i)) : std::fill_n(x.row(i), x.columns, T(0));
}

// A head whose keys are all masked gives every query the mean of the values.
template <class T>
void attend_evenly(const Head<T>& head) {
  const bool is_backward = head.d_out.data != nullptr;
  const Matrix<T>& terms = is_backward ? head.d_out : head.value;
  const T share = 1 / static_cast<T>(head.key.rows);
  std::vector<T> mean(terms.columns);
  routines<T>().multiply({const_cast<T*>(&share), 1, terms.rows, 0, 0}, terms, {mean.data(), 1, terms.columns, 0}, {});
  fill(is_backward ? head.d_value : head.out, mean.data());
  const std::array<T, 2> of_blind_query{-std::numeric_limits<T>::infinity(), share};
  if (!is_backward) fill(head.softmax, of_blind_query.data());
  fill<T>(head.d_query, nullptr);
  fill<T>(head.d_key, nullptr);
}

// A query whose bias is minus infinity for every key that is not masked attends to all keys, the padding too. One such
// key tells whether that can be so.
template <class T>
bool may_be_blinded(const Head<T>& head) {
  Index key = 0;
  while (head.mask.data[key] == 0) ++key;
  bool found = false;
  for (Index i = 0; head.bias.data && i < head.bias.rows; ++i)
    found |= head.bias.row(i)[key] == -std::numeric_limits<T>::infinity();
  return found;
}

// Masked keys at the end, as padding is, take no work.
template <class T>
void attend_unpadded(Head<T> head, T* scratch) {
  const Index all = head.key.rows;
  Index keys = all;
  const bool is_same_for_all = head.mask.data && head.mask.row_stride == 0 && head.horizon == 0;
  while (is_same_for_all && keys > 0 && head.mask.data[keys - 1] == 0) --keys;
  if (keys == 0 && !head.dropout.data && !head.d_d_out.data) return attend_evenly(head);
  if (keys == 0 || (keys < all && may_be_blinded(head))) keys = all;
  for (const Matrix<T>& gradient : {head.d_key, head.d_value}) fill<T>(gradient.some_rows(keys, all - keys), nullptr);
  for (Matrix<T>* x : {&head.key, &head.value, &head.d_key, &head.d_value, &head.of_key, &head.of_value})
    x->rows = keys;
  const Routines<T>& pass = routines<T>();
  (head.d_d_out.data ? pass.attend_second : head.d_out.data ? pass.attend_backward : pass.attend)(head, scratch);
}

// What the second derivative takes besides.
struct Second {
  AttentionGradients of{};
  Array d_grad{};
};

template <class T>
void attend_heads(const AttentionInputs& in, const Attended& forward, const Array& grad,
                  const AttentionGradients& gradients, const Second& second, Index first, Index end) {
  Array scratch;
  for (Index index = first; index < end; ++index) {
    const auto of = [index](const Array& x) { return matrix_of<T>(x, index); };
    const Head<T> head{of(in.query),       of(in.key),          of(in.value),      of(in.bias),
                       of(in.mask),        of(in.dropout),      of(forward.out),   of(forward.softmax),
                       of(grad),           of(gradients.query), of(gradients.key), of(gradients.value),
                       of(gradients.bias), of(second.of.query), of(second.of.key), of(second.of.value),
                       of(second.of.bias), of(second.d_grad),   in.horizon};
    if (index == first) scratch = zeros({routines<T>().attention_scratch(head)}, dtype_of<T>);
    attend_unpadded(head, scratch.data<T>());
  }
}

Shape logits_shape(const AttentionInputs& in) { return in.query.shape.before(-1) + Shape{in.key.shape[-2]}; }

Array per_logit(const Array& x, const AttentionInputs& in) { return x.defined() ? broadcast(x, logits_shape(in)) : x; }

AttentionInputs broadcast_over_heads(const AttentionInputs& in) {
  return {in.query,  in.key, in.value, per_logit(in.bias, in), per_logit(in.mask, in), per_logit(in.dropout, in),
          in.horizon};
}

// Heads are usually a transposed view of [..., Q, H, d]. A result laid out likewise transposes back without a copy.
Array empty_heads_like(const Array& x, Index channels) {
  const Shape shape = x.shape.before(-1) + Shape{channels};
  const Array like = empty_in_order_of(x, shape);
  return like.strides[-1] == 1 ? like : empty(shape, x.dtype);
}

Index heads_per_task(const AttentionInputs& in, Index heads) {
  const Index tasks = free_threads() == 1 ? 1 : std::max(8, 2 * free_threads());
  return std::max(divide_up(heads, tasks), rows_per_task(4 * in.query.shape[-2] * in.key.shape[-2]));
}

AttentionGradients differentiate(const AttentionInputs& in, const Attended& forward, const Array& grad,
                                 Array bias_total, const Second& second) {
  const Index heads = in.query.shape.before(-2).elements();
  const Index piece = heads_per_task(in, heads);
  const auto like = [](const Array& x) { return empty_heads_like(x, x.shape[-1]); };
  AttentionGradients result{like(in.query), like(in.key), like(in.value), std::move(bias_total)};
  const AttentionInputs all = broadcast_over_heads(in);

  // Where heads share a bias, each task after the first adds into a gradient of its own.
  const bool shared = result.bias.defined() && (in.bias.rank() < 3 || in.bias.shape.before(-2).elements() != heads);
  std::vector<Array> own_totals(divide_up(heads, piece));
  parallel_pieces(heads, piece, [&](Index first, Index end) {
    Array total = result.bias;
    if (shared && first > 0) total = own_totals[first / piece] = zeros(in.bias.shape, in.bias.dtype);
    const AttentionGradients share{result.query, result.key, result.value, per_logit(total, in)};
    with_float_type(grad.dtype, [&]<class T>() { attend_heads<T>(all, forward, grad, share, second, first, end); });
  });
  std::erase_if(own_totals, [](const Array& total) { return !total.defined(); });
  own_totals.insert(own_totals.begin(), result.bias);
  if (own_totals.size() > 1) add_onto_first({&own_totals, 1});
  return result;
}

}  // namespace

Attended attention(const AttentionInputs& in, const Array& out) {
  const Index heads = in.query.shape.before(-2).elements();
  Attended result{out.defined() ? out : empty_heads_like(in.query, in.value.shape[-1]),
                  empty(in.query.shape.before(-1) + Shape{2}, in.query.dtype)};
  const AttentionInputs all = broadcast_over_heads(in);
  // With fewer heads than threads, a head's queries are shared out too.
  const Index queries = in.query.shape[-2];
  const bool is_short = heads == 0 || heads >= free_threads();
  parallel_pieces(queries, is_short ? queries : std::max<Index>(288, divide_up(queries, 2 * free_threads())),
                  [&](Index start, Index stop) {
                    const auto some = [&](const Array& x) {
                      return x.defined() ? slice(x, x.rank() - 2, start, stop - start) : x;
                    };
                    const AttentionInputs part{some(all.query),
                                               all.key,
                                               all.value,
                                               some(all.bias),
                                               some(all.mask),
                                               some(all.dropout),
                                               in.horizon > 0 ? in.horizon + start : 0};
                    parallel_pieces(heads, heads_per_task(in, heads), [&](Index first, Index end) {
                      with_float_type(in.query.dtype, [&]<class T>() {
                        attend_heads<T>(part, {some(result.out), some(result.softmax)}, {}, {}, {}, first, end);
                      });
                    });
                  });
  return result;
}

AttentionGradients attention_backward(const AttentionInputs& in, const Attended& forward, const Array& grad,
                                      Array bias_total) {
  return differentiate(in, forward, grad, std::move(bias_total), {});
}

AttentionGradients attention_second(const AttentionInputs& in, const Array& softmax, const Array& grad,
                                    const AttentionGradients& of, Array bias_total, const Array& d_grad) {
  return differentiate(in, {{}, softmax}, grad, std::move(bias_total),
                       {{of.query, of.key, of.value, per_logit(of.bias, in)}, d_grad});
}

}  // namespace pairgrad::kernels
