#include "operations.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "../framework/ops.hpp"

namespace nb = nanobind;

namespace pairgrad::python {
namespace {

using T = const Tensor&;
using Maybe = const std::optional<Tensor>&;
using Sizes = const std::vector<Index>&;
using Number = std::variant<Tensor, bool, Index, double>;  // Or a tensor

Shape shape_of(Sizes sizes) { return {sizes.begin(), sizes.end()}; }
Tensor given(Maybe x) { return x.value_or(Tensor{}); }
Operand operand(const Number& x) {
  return std::visit([](const auto& value) { return Operand(value); }, x);
}

// Every argument may be None, if its type allows.
template <class Result, class... Arguments>
void define(nb::module_& m, const char* name, Result (*function)(Arguments...)) {
  m.def(name, function, (void(sizeof(Arguments)), nb::arg().none())..., Unlocked());
}

void bind_element_wise(nb::module_& m) {
  using Unary = Tensor (*)(T);
  for (const auto& [name, function] : std::initializer_list<std::pair<const char*, Unary>>{
           {"abs", abs}, {"acos", acos}, {"contiguous", contiguous}, {"cos", cos}, {"erf", erf}, {"exp", exp},
           {"floor", floor}, {"gelu", gelu}, {"isnan", isnan}, {"log", log}, {"log1p", log1p},
           {"logical_not", operator!}, {"neg", operator-}, {"relu", relu}, {"rsqrt", rsqrt}, {"sigmoid", sigmoid},
           {"sign", sign}, {"silu", silu}, {"sin", sin}, {"softplus", softplus}, {"sqrt", sqrt}, {"square", square},
           {"stop_gradient", stop_gradient}, {"tanh", tanh}}) {
    define(m, name, function);
  }
  using Binary = Tensor (*)(const Operand&, const Operand&);
  for (const auto& [name, function] : std::initializer_list<std::pair<const char*, Binary>>{
           {"add", operator+}, {"sub", operator-}, {"mul", operator*}, {"div", operator/}, {"remainder", operator%},
           {"pow", pow}, {"atan2", atan2}, {"minimum", minimum}, {"maximum", maximum}, {"eq", operator==},
           {"ne", operator!=}, {"lt", operator<}, {"le", operator<=}, {"gt", operator>}, {"ge", operator>=}}) {
    m.def(
        name, [function = function](const Number& a, const Number& b) { return function(operand(a), operand(b)); },
        Unlocked());
  }
  using Bound = const std::optional<Number>&;
  define(
      m, "clamp", +[](T x, Bound low, Bound high) {
        const auto bound = [](Bound value) { return value ? std::optional(operand(*value)) : std::nullopt; };
        return clamp(x, bound(low), bound(high));
      });
  define(
      m, "where", +[](T test, const Number& a, const Number& b) { return where(test, operand(a), operand(b)); });
  define(
      m, "logical_and", +[](T a, T b) { return a && b; });
  define(
      m, "logical_or", +[](T a, T b) { return a || b; });
  define(m, "leaky_relu", leaky_relu);
  define(
      m, "cast", +[](T x, DType dtype) { return cast(x, dtype); });
  define(
      m, "scalar", +[](const Number& x, DType dtype) { return operand(x).as(dtype); });
  define(
      m, "arange", +[](Index start, Index stop, Index step) { return arange(start, stop, step); });
}

void bind_reductions(nb::module_& m) {
  using Reduction = Tensor (*)(T, const Over&, Flag);
  for (const auto& [name, function] :
       std::initializer_list<std::pair<const char*, Reduction>>{{"sum", sum},
                                                                {"mean", mean},
                                                                {"max", max},
                                                                {"min", min},
                                                                {"any", any},
                                                                {"all", all},
                                                                {"logsumexp", logsumexp}}) {
    m.def(
        name, [function = function](T x, Sizes axes, bool keep) { return function(x, shape_of(axes), keep); },
        Unlocked());
  }
  using Along = Tensor (*)(T, Axis);
  for (const auto& [name, function] :
       std::initializer_list<std::pair<const char*, Along>>{{"argmax", argmax},
                                                            {"argmin", argmin},
                                                            {"cumsum", cumsum},
                                                            {"softmax", softmax},
                                                            {"log_softmax", log_softmax}}) {
    m.def(
        name, [function = function](T x, int axis) { return function(x, axis); }, Unlocked());
  }
  define(
      m, "norm", +[](T x, double p, Sizes axes, bool keep) { return norm(x, p, shape_of(axes), keep); });
  define(
      m, "var", +[](T x, Sizes axes, double less, bool keep) {
        return var(x, shape_of(axes), {less, keep});
      });
  define(
      m, "stddev", +[](T x, Sizes axes, double less, bool keep) {
        return stddev(x, shape_of(axes), {less, keep});
      });
  define(
      m, "layer_norm", +[](T x, Maybe scale, Maybe offset, double epsilon) {
        return layer_norm(x, given(scale), given(offset), epsilon);
      });
  define(
      m, "rms_norm",
      +[](T x, Maybe scale, std::optional<double> epsilon) { return rms_norm(x, given(scale), epsilon); });
}

void bind_products(nb::module_& m) {
  define(
      m, "linear", +[](T x, T weights, Maybe bias) { return linear(x, weights, given(bias)); });
  define(
      m, "matmul", +[](T a, T b) { return matmul(a, b); });
  define(
      m, "einsum", +[](std::string_view equation, const std::vector<Tensor>& x) { return einsum(equation, x); });
  define(
      m, "cross", +[](T a, T b, int axis) { return cross(a, b, axis); });
  define(m, "cdist", cdist);
  define(
      m, "attention", +[](T query, T key, T value, Maybe bias, Maybe mask, bool causal, std::optional<double> scale) {
        return attention(query, key, value,
                         {.bias = given(bias), .mask = given(mask), .causal = causal, .scale = scale});
      });
}

void bind_rearrangements(nb::module_& m) {
  define(
      m, "reshape", +[](T x, Sizes shape) { return reshape(x, shape_of(shape)); });
  define(
      m, "permute", +[](T x, Sizes order) { return permute(x, shape_of(order)); });
  define(
      m, "broadcast_to", +[](T x, Sizes shape) { return broadcast_to(x, shape_of(shape)); });
  define(
      m, "flip", +[](T x, Sizes axes) { return flip(x, shape_of(axes)); });
  define(
      m, "roll", +[](T x, Sizes shifts, Sizes axes) { return roll(x, shape_of(shifts), shape_of(axes)); });
  define(
      m, "slice",
      +[](T x, int axis, Index start, Index stop, Index step) { return slice(x, axis, start, stop, step); });
  define(
      m, "pad",
      +[](T x, int axis, Index before, Index after, double value) { return pad(x, axis, before, after, value); });
  define(
      m, "concatenate", +[](const std::vector<Tensor>& parts, int axis) { return concatenate(parts, axis); });
  define(
      m, "stack", +[](const std::vector<Tensor>& parts, int axis) { return stack(parts, axis); });
  define(
      m, "gather", +[](T x, T indices, int axis) { return gather(x, indices, axis); });
  define(
      m, "take_along_dim", +[](T x, T indices, int axis) { return take_along_dim(x, indices, axis); });
  define(
      m, "scatter_add", +[](T x, int axis, T indices, T source) { return scatter_add(x, axis, indices, source); });
  define(
      m, "one_hot", +[](T indices, Index classes) { return one_hot(indices, classes, DType::int64); });
  define(
      m, "tril", +[](T x, Index diagonal) { return tril(x, diagonal); });
  define(
      m, "triu", +[](T x, Index diagonal) { return triu(x, diagonal); });
}

}  // namespace

void bind_operations(nb::module_& m) {
  nb::enum_<DType>(m, "DType")
      .value("bool", DType::boolean)
      .value("int64", DType::int64)
      .value("float32", DType::float32)
      .value("float64", DType::float64);
  nb::class_<Tensor>(m, "Tensor")
      .def_prop_ro("shape", [](T x) { return std::vector<Index>(x.shape().begin(), x.shape().end()); })
      .def_prop_ro("is_constant", &Tensor::is_constant)
      .def("item", &Tensor::item, Unlocked());
  bind_element_wise(m);
  bind_reductions(m);
  bind_products(m);
  bind_rearrangements(m);
}

}  // namespace pairgrad::python
