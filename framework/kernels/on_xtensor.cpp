#include "on_xtensor.hpp"

#include <sstream>

// Under a name of our own, no instantiation is shared with user code that configures xtensor differently.
#define xt pairgrad_xt  // NOLINT(readability-identifier-naming)
#include "xtensor_headers.hpp"

namespace pairgrad::kernels {
namespace {

template <class T, class... Sizes>
auto adapted(const Array& dense, Sizes... sizes) {
  return xt::adapt(dense.data<T>(), dense.size(), xt::no_ownership(), std::array{static_cast<std::size_t>(sizes)...});
}

template <class Formula, class... Others>
Array mapped(const Formula& formula, const Array& first, const Others&... others) {
  Array out = empty(first.shape, first.dtype);
  with_float_type(out.dtype, [&]<class T>() {
    const auto flat = [](const Array& dense) { return adapted<T>(dense, dense.size()); };
    flat(out).assign(formula(flat(contiguous(first)), flat(contiguous(others))...));
  });
  return out;
}

}  // namespace

Array sin(const Array& x) {
  return mapped([](const auto& v) { return xt::sin(v); }, x);
}

Array cos(const Array& x) {
  return mapped([](const auto& v) { return xt::cos(v); }, x);
}

Array floor(const Array& x) {
  return mapped([](const auto& v) { return xt::floor(v); }, x);
}

Array atan2(const Array& y, const Array& x) {
  return mapped([](const auto& a, const auto& b) { return xt::atan2(a, b); }, y, x);
}

Array cumsum(const Array& x, int axis) {
  if (x.size() == 0) return x;
  const Array out = empty(x.shape, is_float(x.dtype) ? DType::float64 : x.dtype);  // A long float32 sum loses digits.
  copy(x, out);
  const auto scan = [&]<class T>() {
    auto values = adapted<T>(out, x.shape.before(axis).elements(), x.shape[axis], x.shape.from(axis + 1).elements());
    values.assign(xt::cumsum(values, 1));
  };
  is_float(x.dtype) ? scan.operator()<double>() : scan.operator()<Index>();
  return cast(out, x.dtype);
}

std::string describe(const Array& x) {
  std::ostringstream text;
  text << x.dtype << ' ' << x.shape << (x.rank() > 1 ? '\n' : ' ');
  const Array values = contiguous(x);
  const std::vector<std::size_t> shape(x.shape.begin(), x.shape.end());
  with_type(x.dtype, [&]<class T>() { text << xt::adapt(values.data<T>(), x.size(), xt::no_ownership(), shape); });
  return text.str();
}

}  // namespace pairgrad::kernels
