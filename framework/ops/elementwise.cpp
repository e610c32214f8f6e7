#include "elementwise.hpp"

#include <cmath>

#include "../autodiff/operation.hpp"
#include "../autodiff/recording.hpp"
#include "arithmetic.hpp"
#include "creation.hpp"
#include "shapes.hpp"

namespace pairgrad {
namespace {

using Forward = std::function<Tensor(Elements)>;

kernels::Array checked_result(std::string_view name, const Forward& forward, Elements x) {
  const Override isolated(context().isolated_at, now());
  const Tensor y = forward(x);
  require(y.shape() == x[0].shape(), "{}: an element-wise operation must keep the shape {}, but it gave {}", name,
          x[0].shape(), y.shape());
  return kernels::cast(y, x[0].dtype());
}

// On tiles, a false claim would give wrong numbers only at large sizes, so it is tried on a few values at every call.
// Returns one of the results.
double check_claim(std::string_view name, const Forward& forward, std::size_t inputs, DType dtype) {
  const auto outline = std::make_shared<Recording>(Recording::Kind::outline, Recording::current()->lineage());
  const Override recording(context().recording, outline);
  const Override unobserved(context().observer, nullptr);
  const AtOnce at_once;
  const auto results = [&](const Tensor& sample) {
    std::vector<Tensor> x(inputs);
    for (std::size_t i = 0; i < inputs; ++i) x[i] = cast(sample, dtype) / (i + 1);
    return Tensor(checked_result(name, forward, x)).to_vector();
  };
  const double alone = results(tensor({0.4}))[0];
  const double among_others = results(tensor({0.9, 0.4, 0.2}))[1];
  require(!(std::abs(alone - among_others) > 1e-4 * (1 + std::abs(alone))),
          "{}: it is declared element-wise, but its result for an element depends on the others; use record", name);
  require(outline->imports().empty(),
          "{}: its function reads a parameter or a tracked tensor, which would get no gradient; make that an input",
          name);
  return alone;
}

}  // namespace

Tensor elementwise(std::string_view name, std::vector<Tensor> inputs, Forward forward,
                   std::function<void(const Tensor&, Elements, InputGradients&)> rule) {
  require(!inputs.empty() && inputs.size() <= 32, "{}: an element-wise operation has from 1 to 32 inputs", name);
  Shape shape;
  DType dtype = context().least_float;
  for (const Tensor& x : inputs) {
    shape = broadcast_shapes(name, shape, x.shape());
    dtype = std::max(dtype, x.dtype());
  }
  for (Tensor& x : inputs) x = broadcast_to(cast(x, dtype), shape);
  const double sample = check_claim(name, forward, inputs.size(), dtype);
  return operate({.name = std::string(name),
                  .axes = element_wise,
                  .shape = shape,
                  .dtype = dtype,
                  .forward =
                      [=, name = std::string(name), forward = std::move(forward)](Call& call) {
                        const Override paused(context().recording, nullptr);
                        if (call.shape.elements() > 1024) {
                          require(!(std::abs(check_claim(name, forward, call.inputs.size(), dtype) - sample) > 0),
                                  "{}: its function reads something that changed after the call; capture that by value",
                                  name);
                        }
                        return checked_result(name, forward, call.inputs);
                      },
                  .reads = {~0U},
                  .backward = [rule = std::move(rule)](kernels::Array grad, const Call& call,
                                                       InputGradients& to) { rule(std::move(grad), call.inputs, to); }},
                 inputs);
}

}  // namespace pairgrad
