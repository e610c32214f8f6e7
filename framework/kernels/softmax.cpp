#include "pairgrad/framework/kernels/softmax.hpp"

#include "pairgrad/framework/kernels/math.hpp"
#include "pairgrad/framework/kernels/threads.hpp"

namespace pairgrad::kernels {
namespace {

// The maximum may drop a NaN, but the total does not.
template <class T>
[[gnu::flatten]] void softmax_row(const T* x, Index count, bool take_log, T* out) {
  using V = Vec<T>;
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  V top(lowest);
  for_each_vector<T>(count, [&](Index j, auto part) { top = xsimd::max(top, part.pad(part.load(x + j), lowest)); });
  top = max_of_lanes(top);

  double total = 0;
  for (Index first = 0, run = 1024; first < count; first += run) {
    V partial(0);
    for_each_vector<T>(std::min(run, count - first), [&](Index j, auto part) {
      const V weight = exp_of_negative(part.pad(part.load(x + first + j) - top, lowest));
      part.store(out + first + j, weight);
      partial += weight;
    });
    total += first_lane(sum_of_lanes(partial));
  }

  const V divisor(take_log ? std::log(static_cast<T>(total)) : static_cast<T>(total));
  for_each_vector<T>(count, [&](Index j, auto part) {
    part.store(out + j, take_log ? part.load(x + j) - top - divisor : part.load(out + j) / divisor);
  });
}

}  // namespace

Array softmax(const Array& x, bool take_log) {
  Array out = empty(x.shape, x.dtype);
  const Index count = x.shape[-1];
  with_float_type(x.dtype, [&]<class T>() {
    parallel_pieces(x.shape.before(-1).elements(), rows_per_task(count), [&](Index first, Index end) {
      for (Index i = first; i < end; ++i)
        softmax_row(x.data<T>() + i * count, count, take_log, out.data<T>() + i * count);
    });
  });
  return out;
}

}  // namespace pairgrad::kernels
