#include "pairgrad/framework/ops/layer_norm.hpp"

#include "pairgrad/framework/kernels/layer_norm.hpp"
#include "pairgrad/framework/ops/creation.hpp"
#include "pairgrad/framework/ops/types.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad {

Tensor layer_norm(Tensor x, Tensor scale, Tensor offset, double epsilon) {
  detail::require_one_float_type("layer_norm", {&x, &scale, &offset});
  require(x.rank() > 0 && x.shape()[-1] > 0, "layer_norm: shape {} has no channels to normalise", x.shape());
  require(epsilon >= 0, "layer_norm: epsilon must not be negative, but is {}", epsilon);
  const Shape channels = x.shape().from(-1);
  if (!scale.defined()) scale = ones(channels, x.dtype());
  if (!offset.defined()) offset = zeros(channels, x.dtype());
  require(scale.shape() == channels && offset.shape() == channels,
          "layer_norm: the scale {} and the offset {} must match the last axis of the input {}", scale.shape(),
          offset.shape(), x.shape());

  const kernels::Array rows = kernels::contiguous(x);
  const kernels::Array scales = kernels::contiguous(scale);
  const kernels::Normalized normalized = kernels::layer_norm(rows, scales, kernels::contiguous(offset), epsilon);
  return record("layer_norm", normalized.out, {x, scale, offset},
                [rows, scales, moments = normalized.moments](const Tensor& grad, auto& inputs) {
                  auto gradients = kernels::layer_norm_backward(kernels::contiguous(grad), rows, scales, moments);
                  inputs.add(0, std::move(gradients.x));
                  inputs.add(1, std::move(gradients.scale));
                  inputs.add(2, std::move(gradients.offset));
                });
}

}  // namespace pairgrad
