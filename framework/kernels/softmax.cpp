#include "softmax.hpp"

#include "../runtime/threads.hpp"
#include "routines.hpp"

namespace pairgrad::kernels {
namespace {

// Calls step<T>(offset, rows) for all the rows of `x`.
template <class Step>
void for_all_rows(const Array& x, const Step& step) {
  with_float_type(x.dtype, [&]<class T>() {
    const Index rows = x.shape.before(-1).elements();
    parallel_pieces(rows, rows_per_task(rows, x.shape[-1]),
                    [&](Index first, Index end) { step.template operator()<T>(first * x.shape[-1], end - first); });
  });
}

}  // namespace

Array softmax(const Array& x, bool take_log) {
  Array out = empty(x.shape, x.dtype);
  for_all_rows(x, [&]<class T>(Index offset, Index rows) {
    routines<T>().softmax(x.data<T>() + offset, rows, x.shape[-1], take_log, out.data<T>() + offset);
  });
  return out;
}

Array softmax_backward(Array grad, const Array& y, bool take_log) {
  Array out = is_writable(grad) ? grad : empty(y.shape, y.dtype);
  for_all_rows(y, [&]<class T>(Index offset, Index rows) {
    routines<T>().softmax_backward(grad.data<T>() + offset, y.data<T>() + offset, rows, y.shape[-1], take_log,
                                   out.data<T>() + offset);
  });
  return out;
}

}  // namespace pairgrad::kernels
