#include "pairgrad/framework/ops/types.hpp"

#include "pairgrad/framework/context.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {

Tensor cast(const Tensor& x, DType dtype) {
  if (dtype == DType::float32 && context().probe) dtype = DType::float64;
  if (x.dtype() == dtype) return x;
  return record("cast", kernels::cast(x, dtype), {x},
                [from = x.dtype()](const Tensor& grad, auto& inputs) { inputs.add(0, kernels::cast(grad, from)); });
}

Tensor stop_gradient(const Tensor& x) { return x.traced({}); }

Tensor detail::as_float(const Tensor& x) { return cast(x, std::max(x.dtype(), DType::float32)); }

void detail::require_one_float_type(std::string_view operation, std::initializer_list<Tensor*> tensors) {
  Tensor* first = *tensors.begin();
  for (Tensor* x : tensors) {
    if (x != first && !x->defined()) continue;
    require(is_float(x->dtype()), "{}: operand {} is {}, but must be float32 or float64; convert it with cast",
            operation, x->shape(), x->dtype());
    if (context().probe) *x = cast(*x, DType::float64);
    require(x->dtype() == first->dtype(), "{}: operands are {} {} and {} {}; give them one type with cast", operation,
            first->dtype(), first->shape(), x->dtype(), x->shape());
  }
}

}  // namespace pairgrad
