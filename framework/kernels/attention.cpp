// Attention, one head and one block of queries at a time, so that the logits never leave the cache.
#include "pairgrad/framework/kernels/attention.hpp"

#include <vector>

#include "pairgrad/framework/kernels/math.hpp"
#include "pairgrad/framework/kernels/matrix.hpp"
#include "pairgrad/framework/kernels/threads.hpp"

namespace pairgrad::kernels {
namespace {

constexpr Index query_block = 48;
template <class T>
constexpr T masked_logit = -std::numeric_limits<T>::infinity();

// A weight this far below the largest adds nothing, and would breed slow denormal numbers in the products.
template <class T>
constexpr T negligible_logit = sizeof(T) == 4 ? -50 : -400;

// A matrix whose rows are padded with zeros to whole vectors, and kept off the strides that crowd the cache.
template <class T>
class Scratch {
 public:
  Scratch(Index rows, Index columns) : columns_(columns) {
    const Index padded = divide_up(columns, lanes<T>) * lanes<T>;
    const Index stride = padded * sizeof(T) % 256 == 0 ? padded + 64 / sizeof(T) : padded;
    memory_ = empty({rows, stride}, dtype_of<T>);
    padded_ = matrix_of<T>(memory_, 0).some_columns(0, padded);
    for (Index i = 0; i < rows; ++i) std::fill(padded_.row(i) + columns, padded_.row(i) + padded, T(0));
  }

  const Matrix<T>& padded() const { return padded_; }
  Matrix<T> exact() const { return padded_.some_columns(0, columns_); }

 private:
  Index columns_;
  Array memory_;
  Matrix<T> padded_;
};

// One head's share of the inputs.
template <class T>
struct Head {
  Matrix<T> query, key, value, bias, mask, dropout;

  Head(const AttentionInputs& in, Index index)
      : query(matrix_of<T>(in.query, index)),
        key(matrix_of<T>(in.key, index)),
        value(matrix_of<T>(in.value, index)),
        bias(matrix_of<T>(in.bias, index)),
        mask(matrix_of<T>(in.mask, index)),
        dropout(matrix_of<T>(in.dropout, index)) {}
};

// What turns one query's dot products into logits. Forward and backward share it, and so agree to the bit.
template <class T>
struct Query {
  using V = Vec<T>;
  const T* bias;
  const T* mask;
  const T* dropout;
  V scale;

  Query(const Head<T>& head, Index i, T scale_factor)
      : bias(row_if_given(head.bias, i)),
        mask(row_if_given(head.mask, i)),
        dropout(row_if_given(head.dropout, i)),
        scale(scale_factor) {}

  static T* row_if_given(const Matrix<T>& x, Index i) { return x.data ? x.row(i) : nullptr; }

  V unless_masked(V value, T replacement, Index j, auto part) const {
    return mask ? choose(part.load(mask + j) == V(0), V(replacement), value) : value;
  }
  V logit(V product, Index j, auto part) const {
    const V biased = xsimd::fma(product, scale, bias ? part.load(bias + j) : V(0));
    return part.pad(unless_masked(biased, masked_logit<T>, j, part), masked_logit<T>);
  }
  // If no logit is above that of a masked key, all weigh the same. The maximum may have dropped a NaN.
  static V even_weight(V logit, auto part) { return part.pad(choose(logit == V(masked_logit<T>), V(1), logit), 0); }
  V dropped(V weight, Index j, auto part) const { return dropout ? weight * part.load(dropout + j) : weight; }
};

template <class T>
T scale_for(const Head<T>& head) {
  return 1 / std::sqrt(static_cast<T>(std::max<Index>(1, head.query.columns)));
}

// Turns the dot products of the queries from `first` on into weights that are not yet divided by their total.
template <class T>
[[gnu::flatten]] void weigh(const Head<T>& head, Index first, const Matrix<T> scores, const Matrix<T> softmax) {
  using V = Vec<T>;
  constexpr AllLanes<T> whole;
  const Index keys = head.key.rows;
  const T scale = scale_for(head);
  for (Index i = 0; i < scores.rows; ++i) {
    const Query<T> query(head, first + i, scale);
    T* row = scores.row(i);
    V top(-std::numeric_limits<T>::infinity());
    for_each_vector<T>(keys, [&](Index j, auto part) {
      const V logit = query.logit(whole.load(row + j), j, part);
      whole.store(row + j, logit);
      top = xsimd::max(top, logit);
    });
    softmax.row(i)[0] = first_lane(max_of_lanes(top));
  }
  for (Index i = 0; i < scores.rows; ++i) {
    const Query<T> query(head, first + i, scale);
    T* row = scores.row(i);
    const V top(softmax.row(i)[0]);
    V total(0);
    const auto store = [&](V weight, Index j, auto part) {
      total += weight;
      whole.store(row + j, query.dropped(weight, j, part));
    };
    if (softmax.row(i)[0] == masked_logit<T>) {
      for_each_vector<T>(keys,
                         [&](Index j, auto part) { store(query.even_weight(whole.load(row + j), part), j, part); });
    } else {
      for_each_vector<T>(keys, [&](Index j, auto part) {
        store(exp_of_negative(whole.load(row + j) - top, negligible_logit<T>), j, part);
      });
    }
    softmax.row(i)[1] = 1 / first_lane(sum_of_lanes(total));
  }
}

template <class T>
void attend(const AttentionInputs& in, const Attended& result, Index first_head, Index end_head) {
  const Index keys = in.key.shape[-2];
  const Scratch<T> keys_t(in.key.shape[-1], keys);
  const Scratch<T> values(keys, in.value.shape[-1]);
  const Scratch<T> scores(query_block, keys);
  const Scratch<T> mixed(query_block, in.value.shape[-1]);
  for (Index index = first_head; index < end_head; ++index) {
    const Head<T> head(in, index);
    copy(head.key.transposed(), keys_t.exact());
    copy(head.value, values.exact());
    for (Index first = 0; first < head.query.rows; first += query_block) {
      const Index rows = std::min(query_block, head.query.rows - first);
      const Matrix<T> softmax = matrix_of<T>(result.softmax, index).some_rows(first, rows);
      const Matrix<T> out = matrix_of<T>(result.out, index).some_rows(first, rows);
      multiply(head.query.some_rows(first, rows), keys_t.padded(), scores.padded().some_rows(0, rows));
      weigh(head, first, scores.padded().some_rows(0, rows), softmax);
      multiply(scores.exact().some_rows(0, rows), values.padded(), mixed.padded().some_rows(0, rows));
      for (Index i = 0; i < rows; ++i) {
        for_each_vector<T>(out.columns, [&](Index j, auto part) {
          part.store(out.row(i) + j, part.load(mixed.padded().row(i) + j) * Vec<T>(softmax.row(i)[1]));
        });
      }
    }
  }
}

// What the backward pass reads for one block of queries.
template <class T>
struct BlockResults {
  Matrix<T> out, d_out, softmax, d_bias;
};

// Turns dot products into weights, and the weights' gradients into those of the dot products.
template <class T>
[[gnu::flatten]] void weigh_backward(const Head<T>& head, Index first, const BlockResults<T> block,
                                     const Matrix<T> scores, const Matrix<T> d_scores) {
  using V = Vec<T>;
  constexpr AllLanes<T> whole;
  const Index keys = head.key.rows;
  const T scale = scale_for(head);
  // The weighted mean of a row's weight gradients equals out . d_out, which is far shorter to add up.
  std::array<T, query_block> means;
  for (Index i = 0; i < scores.rows; ++i) {
    V dot(0);
    for_each_vector<T>(block.out.columns, [&](Index j, auto part) {
      dot = xsimd::fma(part.load(block.out.row(i) + j), part.load(block.d_out.row(i) + j), dot);
    });
    means[i] = first_lane(sum_of_lanes(dot));
  }
  for (Index i = 0; i < scores.rows; ++i) {
    const Query<T> query(head, first + i, scale);
    T* row = scores.row(i);
    T* d_row = d_scores.row(i);
    T* d_bias = Query<T>::row_if_given(block.d_bias, i);
    const V top(block.softmax.row(i)[0]);
    const V share(block.softmax.row(i)[1]);
    const V mean(means[i]);
    if (block.softmax.row(i)[0] == masked_logit<T>) {
      for_each_vector<T>(keys, [&](Index j, auto part) {
        whole.store(row + j, query.dropped(part.pad(share, 0), j, part));
        whole.store(d_row + j, V(0));
      });
      continue;
    }
    for_each_vector<T>(keys, [&](Index j, auto part) {
      const V weight = exp_of_negative(query.logit(whole.load(row + j), j, part) - top, negligible_logit<T>) * share;
      const V d_weight = query.dropped(whole.load(d_row + j), j, part);
      const V d_logit = query.unless_masked(weight * (d_weight - mean), 0, j, part);
      if (d_bias) part.store(d_bias + j, part.load(d_bias + j) + d_logit);
      whole.store(row + j, query.dropped(weight, j, part));
      whole.store(d_row + j, d_logit * query.scale);
    });
  }
}

template <class T>
void attend_backward(const AttentionInputs& in, const Attended& forward, const Array& grad,
                     const AttentionGradients& result, Index first_head, Index end_head) {
  const Index keys = in.key.shape[-2];
  const Index d = in.key.shape[-1];
  const Index e = in.value.shape[-1];
  const Scratch<T> key_rows(keys, d);
  const Scratch<T> keys_t(d, keys);
  const Scratch<T> values_t(e, keys);
  const Scratch<T> d_keys_t(d, keys);
  const Scratch<T> d_values_t(e, keys);
  const Scratch<T> all_scores(query_block, keys);
  const Scratch<T> all_d_scores(query_block, keys);
  for (Index index = first_head; index < end_head; ++index) {
    const Head<T> head(in, index);
    copy(head.key, key_rows.exact());
    copy(key_rows.exact().transposed(), keys_t.exact());
    copy(head.value.transposed(), values_t.exact());
    Index first = 0;
    do {  // Once even with no queries, which writes zeros.
      const Index rows = std::min(query_block, head.query.rows - first);
      const auto part = [&](const Array& x) { return matrix_of<T>(x, index).some_rows(first, rows); };
      const auto so_far = [&](const Scratch<T>& sum) { return first == 0 ? Matrix<T>{} : sum.padded(); };
      const BlockResults<T> block{part(forward.out), part(grad), part(forward.softmax), part(result.bias)};
      const Matrix<T> queries = head.query.some_rows(first, rows);
      const Matrix<T> scores = all_scores.padded().some_rows(0, rows);
      const Matrix<T> d_scores = all_d_scores.padded().some_rows(0, rows);
      multiply(queries, keys_t.padded(), scores);
      multiply(block.d_out, values_t.padded(), d_scores);
      weigh_backward(head, first, block, scores, d_scores);
      multiply(block.d_out.transposed(), scores, d_values_t.padded(), so_far(d_values_t));
      multiply(queries.transposed(), d_scores, d_keys_t.padded(), so_far(d_keys_t));
      multiply(d_scores.some_columns(0, keys), key_rows.exact(), part(result.query));
      first += query_block;
    } while (first < head.query.rows);
    copy(d_keys_t.exact().transposed(), matrix_of<T>(result.key, index));
    copy(d_values_t.exact().transposed(), matrix_of<T>(result.value, index));
  }
}

Shape logits_shape(const AttentionInputs& in) { return in.query.shape.before(-1) + Shape{in.key.shape[-2]}; }

Array per_logit(const Array& x, const AttentionInputs& in) { return x.defined() ? broadcast(x, logits_shape(in)) : x; }

AttentionInputs broadcast_over_heads(const AttentionInputs& in) {
  return {in.query, in.key, in.value, per_logit(in.bias, in), per_logit(in.mask, in), per_logit(in.dropout, in)};
}

// Heads are usually a transposed view of [..., Q, H, d]. A result laid out likewise transposes back without a copy.
Array empty_heads_like(const Array& x, Index channels) {
  const Shape shape = x.shape.before(-1) + Shape{channels};
  const Array like = empty_in_order_of(x, shape);
  return like.strides[-1] == 1 ? like : empty(shape, x.dtype);
}

Index heads_per_task(const AttentionInputs& in, Index heads) {
  const Index tasks = free_threads() == 1 ? 1 : 4 * free_threads();
  return std::max(divide_up(heads, tasks), rows_per_task(4 * in.query.shape[-2] * in.key.shape[-2]));
}

}  // namespace

Attended attention(const AttentionInputs& in, const Array& out) {
  const Index heads = in.query.shape.before(-2).elements();
  Attended result{out.defined() ? out : empty_heads_like(in.query, in.value.shape[-1]),
                  empty(in.query.shape.before(-1) + Shape{2}, in.query.dtype)};
  const AttentionInputs all = broadcast_over_heads(in);
  parallel_pieces(heads, heads_per_task(in, heads), [&](Index first, Index end) {
    with_float_type(in.query.dtype, [&]<class T>() { attend<T>(all, result, first, end); });
  });
  return result;
}

AttentionGradients attention_backward(const AttentionInputs& in, const Attended& forward, const Array& grad,
                                      Array bias_total) {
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
    with_float_type(grad.dtype, [&]<class T>() { attend_backward<T>(all, forward, grad, share, first, end); });
  });
  for (const Array& total : own_totals) {
    if (total.defined()) result.bias = accumulate(std::move(result.bias), total);
  }
  return result;
}

}  // namespace pairgrad::kernels
