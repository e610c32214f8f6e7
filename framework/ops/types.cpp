#include "types.hpp"

namespace pairgrad {

namespace {

Tensor converted(const Tensor& x, DType dtype) {
  const auto rule = [from = x.dtype()](const Tensor& g, const Call& /*call*/, InputGradients& inputs) {
    inputs.add(0, converted(g, from));
  };
  return dispatch({.name = "cast",
                   .shape = x.shape(),
                   .dtype = dtype,
                   .forward = [dtype](Call& call) { return kernels::cast(call[0], dtype); },
                   .rule = rule,
                   .reads = reads::nothing,
                   .tiling = {element_wise}},
                  {x});
}

}  // namespace

Tensor cast(const Tensor& x, DType dtype) {
  dtype = detail::widened(dtype);
  return x.dtype() == dtype ? detail::unchanged(x) : converted(x, dtype);
}

Tensor Operand::as(DType dtype) const {
  return is_number_ ? Tensor(kernels::cast(tensor_, detail::widened(dtype))) : detail::as_type(tensor_, dtype);
}

Tensor detail::as_type(const Tensor& x, DType dtype) { return x.dtype() == widened(dtype) ? x : cast(x, dtype); }

DType detail::widened(DType dtype) { return is_float(dtype) ? std::max(dtype, context().least_float) : dtype; }

Tensor detail::as_float(const Tensor& x) { return as_type(x, std::max(x.dtype(), DType::float32)); }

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
