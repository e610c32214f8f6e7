#include "types.hpp"

#include "../autodiff/context.hpp"
#include "../autodiff/operation.hpp"

namespace pairgrad {

Tensor cast(const Tensor& x, DType dtype) {
  dtype = detail::widened(dtype);
  if (x.dtype() == dtype) return x;
  return operate({.name = "cast",
                  .axes = element_wise,
                  .shape = x.shape(),
                  .dtype = dtype,
                  .forward = [dtype](Call& call) { return kernels::cast(call[0], dtype); },
                  .backward = [from = x.dtype()](const kernels::Array& grad, const Call& /*call*/,
                                                 InputGradients& inputs) { inputs.add(0, kernels::cast(grad, from)); }},
                 {x});
}

Tensor stop_gradient(const Tensor& x) {
  Tensor constant = x.traced({});
  Observer::tell(&Observer::stopping, constant);
  return constant;
}

Tensor Operand::as(DType dtype) const {
  return is_number_ ? Tensor(kernels::cast(tensor_, detail::widened(dtype))) : cast(tensor_, dtype);
}

DType detail::widened(DType dtype) { return is_float(dtype) ? std::max(dtype, context().least_float) : dtype; }

Tensor detail::as_float(const Tensor& x) { return cast(x, std::max(x.dtype(), DType::float32)); }

void detail::require_one_float_type(std::string_view operation, std::initializer_list<Tensor*> tensors) {
  Tensor* first = *tensors.begin();
  for (Tensor* x : tensors) {
    if (x != first && !x->defined()) continue;
    require(is_float(x->dtype()), "{}: operand {} is {}, but must be float32 or float64; convert it with cast",
            operation, x->shape(), x->dtype());
    if (widened(x->dtype()) != x->dtype()) *x = cast(*x, x->dtype());
    require(x->dtype() == first->dtype(), "{}: operands are {} {} and {} {}; give them one type with cast", operation,
            first->dtype(), first->shape(), x->dtype(), x->shape());
  }
}

}  // namespace pairgrad
