// Attention, one head and one block of queries at a time, so that the logits never leave the cache.
#include "math.hpp"

namespace pairgrad::kernels::PAIRGRAD_SET {
namespace {

constexpr int together = 4;

template <class T>
constexpr T infinity = std::numeric_limits<T>::infinity();

// A weight this far below the largest adds nothing, and would breed slow denormal numbers in the products.
constexpr int range_of_weights = 72;

// The logit where the ceiling is infinite, and minus infinity where that is. A NaN gives the ceiling, so it is lost
// only under a mask.
template <class T>
[[gnu::always_inline]] inline Vec<T> capped(Vec<T> logit, Vec<T> ceiling) {
  const auto a = std::bit_cast<typename Shuffleable<T, lanes<T>>::Type>(logit);
  const auto b = std::bit_cast<typename Shuffleable<T, lanes<T>>::Type>(ceiling);
  return std::bit_cast<Vec<T>>(a < b ? a : b);
}

// The scratch matrices of one head. Rows are padded to whole vectors, and kept off the strides that crowd the cache.
template <class T>
class Workspace {
 public:
  using V = Vec<T>;
  using M = Matrix<T>;
  static constexpr AllLanes<T> whole{};

  Workspace(const Head<T>& head, T* memory) : head_(head), memory_(memory) {}

  Index size() const { return used_; }

  [[gnu::flatten]] void forward() {
    prepare_keys();
    copy(head_.value, values_);
    for (Index first = 0; first < head_.query.rows; first += block_) {
      const Index rows = std::min(block_, head_.query.rows - first);
      const M softmax = head_.softmax.some_rows(first, rows);
      for (const bool with_all_keys : {false, true}) {
        find_logits(first, rows, with_all_keys);
        Index i = 0;
        for (; i + together <= rows; i += together) weigh<together>(i, softmax);
        for (; i < rows; ++i) weigh<1>(i, softmax);
        if (seen_ == keys_ || !has_blind_query(softmax)) break;
      }
      for (Index i = 0; i < rows; ++i) {
        if (softmax.row(i)[0] == -infinity<T>) softmax.row(i)[1] = weigh_evenly(i, first + i);
        if (head_.dropout.data) drop(scores_.row(i), first + i);
      }
      multiply_padded(seen(scores_).some_rows(0, rows), values_, padded(mixed_).some_rows(0, rows), {});
      scale_rows(mixed_.some_rows(0, rows), head_.out.some_rows(first, rows),
                 [&](Index row) { return softmax.row(row)[1]; });
    }
  }

  [[gnu::flatten]] void backward() {
    prepare_keys();
    copy(head_.value.transposed(), values_t_);
    Index first = 0;
    do {  // Once even with no queries, which writes zeros.
      const Index rows = std::min(block_, head_.query.rows - first);
      const M softmax = head_.softmax.some_rows(first, rows);
      find_logits(first, rows, has_blind_query(softmax));
      const M scores = padded(seen(scores_)).some_rows(0, rows);
      const M d_scores = padded(seen(d_scores_)).some_rows(0, rows);
      // Dividing this by the weights' total spares dividing each weight.
      const M d_out = mixed_.some_rows(0, rows);
      scale_rows(head_.d_out.some_rows(first, rows), d_out, [&](Index row) { return softmax.row(row)[1]; });
      multiply_padded(d_out, padded(values_t_), d_scores, {});
      weigh_backward(first, rows);
      add_for_seen_keys(d_out.transposed(), scores, d_values_t_, first == 0);
      add_for_seen_keys(head_.query.some_rows(first, rows).transposed(), d_scores, d_keys_t_, first == 0);
      multiply_padded(seen(d_scores), key_rows_, head_.d_query.some_rows(first, rows), {});
      first += block_;
    } while (first < head_.query.rows);
    write_out_gradients();
  }

  // Differentiates `backward`. With weights P = softmax(S), that makes dP = d_out Vᵀ and dS = P (dP - sum(P dP)), and
  // from dS the gradients of Q, K and the bias. So their cotangents all reach dS as one matrix W, the tangents.
  [[gnu::flatten]] void second() {
    prepare_keys();
    copy(head_.value, values_);
    copy(head_.value.transposed(), values_t_);
    scale_rows(head_.of_key, of_key_rows_, [&](Index /*row*/) { return scale_; });
    copy(of_key_rows_.transposed(), of_keys_t_);
    copy(head_.of_value, of_values_);
    copy(head_.of_value.transposed(), of_values_t_);
    Index first = 0;
    do {
      const Index rows = std::min(block_, head_.query.rows - first);
      const auto own = [&](const M& x) { return x.some_rows(first, rows); };
      const auto block = [&](const M& x) { return padded(x).some_rows(0, rows); };
      const auto unpadded = [&](const M& x) { return x.some_rows(0, rows); };
      find_logits(first, rows, true);
      multiply_padded(own(head_.d_out), padded(values_t_), block(d_scores_), {});
      multiply_padded(own(head_.d_out), padded(of_values_t_), block(extra_), {});
      multiply_padded(own(head_.of_query), padded(keys_t_), head_.of_bias.data ? unpadded(tangents_) : block(tangents_),
                      own(head_.of_bias));
      multiply_padded(own(head_.query), padded(of_keys_t_), block(tangents_), block(tangents_));
      for (Index i = 0; i < rows; ++i) weigh_second(i, first + i);
      multiply_padded(unpadded(tangents_), values_, block(mixed_), {});
      multiply_padded(unpadded(scores_), of_values_, own(head_.d_d_out), unpadded(mixed_));
      add_for_seen_keys(own(head_.d_out).transposed(), block(tangents_), d_values_t_, first == 0);
      multiply_padded(unpadded(extra_), key_rows_, block(d_queries_), {});
      multiply_padded(unpadded(d_scores_), of_key_rows_, own(head_.d_query), unpadded(d_queries_));
      add_for_seen_keys(own(head_.query).transposed(), block(extra_), d_keys_t_, first == 0);
      add_for_seen_keys(own(head_.of_query).transposed(), block(d_scores_), d_keys_t_, false);
      first += block_;
    } while (first < head_.query.rows);
    write_out_gradients();
  }

 private:
  void write_out_gradients() const {
    scale_rows(d_keys_t_, d_keys_t_, [&](Index /*row*/) { return scale_; });
    copy(d_keys_t_.transposed(), head_.d_key);
    copy(d_values_t_.transposed(), head_.d_value);
  }

  static M padded(M x) {
    x.columns = divide_up(x.columns, lanes<T>) * lanes<T>;
    return x;
  }

  M take(Index rows, Index columns) {
    M x{memory_ ? memory_ + used_ : nullptr, rows, columns};
    x.row_stride = padded(x).columns;
    used_ += rows * (x.row_stride + 64 / sizeof(T));
    if (x.row_stride * sizeof(T) % 256 == 0) x.row_stride += 64 / sizeof(T);
    return x;
  }
  M take_for_backward(Index rows, Index columns) { return take(head_.d_out.data ? rows : 0, columns); }
  M take_for_second(Index rows, Index columns) { return take(head_.d_d_out.data ? rows : 0, columns); }

  template <class Factor>
  static void scale_rows(const M from, const M to, const Factor& factor_of) {
    for (Index i = 0; i < to.rows; ++i) {
      const V factor(factor_of(i));
      for_each_vector<T>(to.columns,
                         [&](Index j, auto part) { part.store(to.row(i) + j, part.load(from.row(i) + j) * factor); });
    }
  }

  void prepare_keys() const {
    scale_rows(head_.key, key_rows_, [&](Index /*row*/) { return scale_; });
    copy(key_rows_.transposed(), keys_t_);
  }

  M seen(const M& x) const { return x.some_columns(0, seen_); }

  // total += a b, for a total that has a column for each key. The first block of queries starts it.
  void add_for_seen_keys(const M& a, const M& b, const M& total, bool is_first) const {
    multiply_padded(a, b, padded(seen(total)), is_first ? M{} : total);
    for (Index i = 0; is_first && seen_ < keys_ && i < total.rows; ++i) {
      for (Index j = seen_; j < keys_; j += lanes<T>) whole.store(total.row(i) + j, V(0));
    }
  }

  // How many keys come no later than a causal query. For any other, all do.
  Index open_keys(Index query) const { return head_.horizon > 0 ? std::min(keys_, head_.horizon + query) : keys_; }

  // A query whose keys are all masked attends to masked ones, so its block can skip none.
  static bool has_blind_query(const M& softmax) {
    bool found = false;
    for (Index i = 0; i < softmax.rows; ++i) found = found || softmax.row(i)[0] == -infinity<T>;
    return found;
  }

  // Fills ceilings_ for the first `keys` keys. Returns where the last vector with a key that is not masked ends.
  Index find_ceilings(Index first, Index rows, Index keys) const {
    Index end = 0;
    for (Index i = 0; i < rows; ++i) {
      const T* mask = head_.mask.data ? head_.mask.row(first + i) : nullptr;
      T* ceilings = ceilings_.row(i);
      const Index open = std::min(keys, open_keys(first + i));
      for_each_vector<T>(open, [&](Index j, auto part) {
        const V ceiling = mask ? choose(part.load(mask + j) == V(0), V(-infinity<T>), V(infinity<T>)) : V(infinity<T>);
        whole.store(ceilings + j, part.pad(ceiling, -infinity<T>));
        if (j >= end && xsimd::any(ceiling > V(0))) end = j + lanes<T>;
      });
      for (Index j = divide_up(open, lanes<T>) * lanes<T>; j < keys; j += lanes<T>)
        whole.store(ceilings + j, V(-infinity<T>));
    }
    return end;
  }

  // The logits are scores_, but for the masks and the padding, which ceilings_ holds. Unless `with_all_keys`, the keys
  // after the last that any of these queries sees are skipped, which under a causal mask is half of the work.
  void find_logits(Index first, Index rows, bool with_all_keys) {
    if (masks_vary_) {
      const Index end = find_ceilings(first, rows, with_all_keys ? keys_ : open_keys(first + rows - 1));
      seen_ = with_all_keys ? keys_ : std::min(keys_, std::max(end, lanes<T>));
    } else if (first == 0) {
      find_ceilings(0, 1, keys_);
    }
    M scores = seen(scores_).some_rows(0, rows);
    if (!head_.bias.data) scores = padded(scores);
    multiply_padded(head_.query.some_rows(first, rows), padded(keys_t_), scores, head_.bias.some_rows(first, rows));
  }

  const T* ceilings_of(Index i) const { return ceilings_.row(masks_vary_ ? i : 0); }

  // Turns logits into weights that are not yet divided by their total.
  template <int Rows>
  void weigh(Index first, const M softmax) const {
    const M scores = padded(seen(scores_)).some_rows(first, Rows);
    const M ceilings{const_cast<T*>(ceilings_of(first)), Rows, keys_, masks_vary_ ? ceilings_.row_stride : 0};
    V top[Rows], total[Rows];
    unrolled<Rows>([&](auto i) {
      top[i] = V(-infinity<T>);
      total[i] = V(0);
    });
    for (Index j = 0; j < scores.columns; j += lanes<T>) {
      unrolled<Rows>([&](auto i) {
        const V logit = capped(whole.load(scores.row(i) + j), whole.load(ceilings.row(i) + j));
        whole.store(scores.row(i) + j, logit);
        top[i] = xsimd::max(top[i], logit);
      });
    }
    fold_each<Rows>(
        top, [](V a, V b) { return xsimd::max(a, b); }, [](V x) { return x; });
    for (Index j = 0; j < scores.columns; j += lanes<T>) {
      V weights[Rows];
      unrolled<Rows>([&](auto i) { weights[i] = whole.load(scores.row(i) + j) - top[i]; });
      exp_each<Rows, range_of_weights>(weights);
      unrolled<Rows>([&](auto i) {
        whole.store(scores.row(i) + j, weights[i]);
        total[i] += weights[i];
      });
    }
    sum_each<Rows>(total, [](V sums) { return V(1) / sums; });
    unrolled<Rows>([&](auto i) {
      softmax.row(first + i)[0] = first_lane(top[i]);
      softmax.row(first + i)[1] = first_lane(total[i]);
    });
  }

  // For a query whose keys are all masked. Returns the inverse of the total.
  T weigh_evenly(Index i, Index query, V weight = V(1)) const {
    const Index open = open_keys(query);
    for (Index j = 0; j < keys_; j += lanes<T>) whole.store(scores_.row(i) + j, V(0));
    for_each_vector<T>(open, [&](Index j, auto part) { whole.store(scores_.row(i) + j, part.pad(weight, 0)); });
    return 1 / static_cast<T>(open);
  }

  void drop(T* row, Index query) const {
    for_each_vector<T>(seen_, [&](Index j, auto part) {
      whole.store(row + j, whole.load(row + j) * part.load(head_.dropout.row(query) + j));
    });
  }

  // Some vectors of a query's weights, before the division by their total, given its largest logit.
  template <int Count>
  [[gnu::always_inline]] static void recover_weights(const T* logits, const T* ceilings, T top, V* weights) {
    unrolled<Count>([&](auto k) {
      weights[k] = capped(whole.load(logits + k * lanes<T>), whole.load(ceilings + k * lanes<T>)) - V(top);
    });
    exp_each<Count, range_of_weights>(weights);
  }

  // Turns logits into weights, and the weights' gradients into those of the logits.
  void weigh_backward(Index first, Index rows) const {
    // The weighted mean of a row's weight gradients equals out . d_out, which is far shorter to add up.
    std::array<T, most_queries> means;
    for (Index i = 0; i < rows; ++i) {
      V dot(0);
      for_each_vector<T>(mixed_.columns, [&](Index j, auto part) {
        dot = xsimd::fma(part.load(head_.out.row(first + i) + j), part.load(mixed_.row(i) + j), dot);
      });
      means[i] = first_lane(sum_of_lanes(dot));
    }
    const Index keys = seen_;
    for (Index i = 0; i < rows; ++i) {
      T* row = scores_.row(i);
      T* d_row = d_scores_.row(i);
      const T top = head_.softmax.row(first + i)[0];
      if (top == -infinity<T>) {
        weigh_evenly(i, first + i);
        for_each_vector<T>(keys, [&](Index j, auto /*part*/) { whole.store(d_row + j, V(0)); });
      } else {
        if (head_.dropout.data) drop(d_row, first + i);
        T* d_bias = head_.d_bias.data ? head_.d_bias.row(first + i) : nullptr;
        const T* ceilings = ceilings_of(i);
        for_each_group<T>(keys, [=, mean = V(means[i])](Index start, auto part, auto count) {
          V weights[count];
          recover_weights<count>(row + start, ceilings + start, top, weights);
          unrolled<count>([&](auto k) {
            const Index j = start + k * lanes<T>;
            const V d_logit = zero_where(weights[k] == V(0), weights[k] * (whole.load(d_row + j) - mean));
            whole.store(row + j, weights[k]);
            whole.store(d_row + j, d_logit);
            if (d_bias) part.store(d_bias + j, part.load(d_bias + j) + d_logit);
          });
        });
      }
      if (head_.dropout.data) drop(row, first + i);
    }
  }

  // For one query, turns S into P, dP into dS, W into the tangent of P, and d_out of_valueᵀ into the gradient of S.
  // Dropout's factors go with each P that multiplies a value.
  void weigh_second(Index i, Index query) const {
    T *weights = scores_.row(i), *d_weights = d_scores_.row(i), *tangents = tangents_.row(i), *extra = extra_.row(i);
    const T top = head_.softmax.row(query)[0];
    const V inverse(head_.softmax.row(query)[1]);
    const bool is_blind = top == -infinity<T>;
    const T* ceilings = ceilings_of(i);
    if (head_.dropout.data) {
      for (T* row : {d_weights, extra}) drop(row, query);
    }
    V means[4] = {V(0), V(0), V(0), V(0)};  // Of dP, W, and W dP + extra, weighed by P
    for_each_group<T>(is_blind ? 0 : keys_, [&](Index start, auto /*part*/, auto count) {
      V p[count];
      recover_weights<count>(weights + start, ceilings + start, top, p);
      unrolled<count>([&](auto k) {
        const Index j = start + k * lanes<T>;
        const auto kept = [&](const T* row) { return zero_where(p[k] == V(0), whole.load(row + j)); };
        const V weight = p[k] * inverse;
        whole.store(weights + j, weight);
        means[0] = xsimd::fma(weight, kept(d_weights), means[0]);
        means[1] = xsimd::fma(weight, kept(tangents), means[1]);
        means[2] = xsimd::fma(weight, xsimd::fma(kept(tangents), kept(d_weights), kept(extra)), means[2]);
      });
    });
    sum_each<4>(means, [](V sums) { return sums; });
    T* d_bias = head_.d_bias.data ? head_.d_bias.row(query) : nullptr;
    for_each_vector<T>(keys_, [&](Index j, auto part) {
      const V weight = is_blind ? V(0) : whole.load(weights + j);
      const auto weighed = [&](V x) { return zero_where(weight == V(0), weight * x); };
      const V centred = whole.load(d_weights + j) - means[0];
      const V tangent = whole.load(tangents + j) - means[1];
      const V d_logit = weighed(centred * tangent + whole.load(extra + j) - (means[2] - means[0] * means[1]));
      whole.store(d_weights + j, weighed(centred));
      whole.store(tangents + j, weighed(tangent));
      whole.store(extra + j, d_logit);
      if (d_bias) part.store(d_bias + j, part.load(d_bias + j) + d_logit);
    });
    if (is_blind) weigh_evenly(i, query, inverse);
    if (head_.dropout.data) {
      for (T* row : {weights, tangents}) drop(row, query);
    }
  }

  static constexpr Index most_queries = 72;

  const Head<T> head_;
  T* memory_;
  Index used_ = 0;
  const Index keys_ = head_.key.rows;
  Index seen_ = keys_;  // The queries of the current block see no key from here on.
  const bool masks_vary_ = head_.horizon > 0 || (head_.mask.data && head_.mask.row_stride != 0);
  // A short block follows the edge of a mask more closely, which counts while the keys are few.
  const Index block_ = masks_vary_ && keys_ <= 256 ? 16 : head_.key.columns <= 16 ? most_queries : 48;
  const T scale_ = 1 / std::sqrt(static_cast<T>(std::max<Index>(1, head_.key.columns)));
  const M key_rows_ = take(keys_, head_.key.columns);
  const M keys_t_ = take(head_.key.columns, keys_);
  const M values_ = take(head_.d_out.data && !head_.d_d_out.data ? 0 : keys_, head_.value.columns);
  const M scores_ = take(block_, keys_);
  const M ceilings_ = take(masks_vary_ ? block_ : 1, keys_);
  const M mixed_ = take(block_, head_.value.columns);
  const M values_t_ = take_for_backward(head_.value.columns, keys_);
  const M d_keys_t_ = take_for_backward(head_.key.columns, keys_);
  const M d_values_t_ = take_for_backward(head_.value.columns, keys_);
  const M d_scores_ = take_for_backward(block_, keys_);
  const M of_key_rows_ = take_for_second(keys_, head_.key.columns);
  const M of_keys_t_ = take_for_second(head_.key.columns, keys_);
  const M of_values_ = take_for_second(keys_, head_.value.columns);
  const M of_values_t_ = take_for_second(head_.value.columns, keys_);
  const M tangents_ = take_for_second(block_, keys_);
  const M extra_ = take_for_second(block_, keys_);
  const M d_queries_ = take_for_second(block_, head_.key.columns);
};

}  // namespace

void add_attention(InstructionSet& set) {
  for_both_types(set, []<class T>(Routines<T>& routines) {
    routines.attention_scratch = [](const Head<T>& head) { return Workspace<T>(head, nullptr).size(); };
    routines.attend = [](const Head<T>& head, T* scratch) { Workspace<T>(head, scratch).forward(); };
    routines.attend_backward = [](const Head<T>& head, T* scratch) { Workspace<T>(head, scratch).backward(); };
    routines.attend_second = [](const Head<T>& head, T* scratch) { Workspace<T>(head, scratch).second(); };
  });
}

}  // namespace pairgrad::kernels::PAIRGRAD_SET
