#include "creation.hpp"

#include <cmath>

namespace pairgrad {
namespace {

template <class T, class Next>
Tensor generate(const Shape& shape, Next next) {
  const kernels::Array result = kernels::empty(shape, dtype_of<T>);
  std::generate_n(result.data<T>(), result.size(), next);
  return result;
}

}  // namespace

Literal::Literal(std::initializer_list<Literal> items) {
  const Shape inner = items.size() > 0 ? items.begin()->shape_ : Shape{};
  shape_ = Shape{std::ssize(items)} + inner;
  if (items.size() == 0) dtype_ = DType::float32;
  for (const Literal& item : items) {
    require(item.shape_ == inner, "tensor: one list holds items of shapes {} and {}", inner, item.shape_);
    reals_.insert(reals_.end(), item.reals_.begin(), item.reals_.end());
    integers_.insert(integers_.end(), item.integers_.begin(), item.integers_.end());
    dtype_ = std::max(dtype_, item.dtype_);
  }
}

Tensor tensor(const Literal& values, std::optional<DType> dtype) {
  const Tensor exact =
      is_float(values.dtype_) ? tensor(values.reals_, values.shape_) : tensor(values.integers_, values.shape_);
  return kernels::cast(exact, dtype.value_or(values.dtype_));
}

Tensor full(const Shape& shape, double value, DType dtype) {
  const kernels::Array result = kernels::empty(shape, dtype);
  const kernels::Array element = kernels::scalar(value, dtype);
  with_type(dtype, [&]<class T>() { std::fill_n(result.data<T>(), result.size(), *element.data<T>()); });
  return result;
}

Tensor detail::whole_range(Index start, Index stop, Index step) {
  require(step != 0, "arange: the step must not be zero");
  const Index count = divide_up(std::max<Index>(0, step > 0 ? stop - start : start - stop), std::abs(step));
  return generate<Index>({count}, [&, i = Index{0}]() mutable { return start + step * i++; });
}

Tensor detail::real_range(double start, double stop, double step) {
  const double count = std::ceil((stop - start) / step);
  require(std::abs(count) < 0x1p62 && std::isfinite(step), "arange: there is no range from {} to {} in steps of {}",
          start, stop, step);
  return generate<float>({std::max<Index>(0, static_cast<Index>(count))},
                         [&, i = 0.0]() mutable { return static_cast<float>(start + step * i++); });
}

Tensor linspace(double start, double stop, Count count, DType dtype) {
  require(count >= 0 && std::isfinite(start) && std::isfinite(stop),
          "linspace: the count {} must not be negative, and the ends {} and {} must be finite", count, start, stop);
  const auto steps = static_cast<double>(std::max<Index>(1, count - 1));
  const auto next = [&, i = -1.0]() mutable { return ++i == steps ? stop : start + (stop - start) * i / steps; };
  return kernels::cast(generate<double>({count}, next), dtype);
}

Tensor eye(Count rows, Count columns, DType dtype) {
  require(rows >= 0 && columns >= 0, "eye: the sizes must not be negative, but are {} and {}", rows, columns);
  const auto next = [&, i = Index{-1}]() mutable {
    ++i;
    return i / columns == i % columns;
  };
  return kernels::cast(generate<bool>({rows, columns}, next), dtype);
}

Tensor randn(const Shape& shape, Rng& rng, DType dtype) {
  require(is_float(dtype), "randn: the type must be float32 or float64, not {}", dtype);
  return with_float_type(dtype, [&]<class T>() { return generate<T>(shape, [&] { return T(rng.normal()); }); });
}

Tensor rand(const Shape& shape, Rng& rng, DType dtype) {
  require(is_float(dtype), "rand: the type must be float32 or float64, not {}", dtype);
  return with_float_type(dtype, [&]<class T>() {
    const T below_one = std::nextafter(T(1), T(0));  // Rounding to float32 could give 1.
    return generate<T>(shape, [&] { return std::min(T(rng.uniform()), below_one); });
  });
}

Tensor randint(const Shape& shape, Count count, Rng& rng) {
  require(count > 0, "randint: the count must be positive, but is {}", count);
  return generate<Index>(shape, [&] { return rng.below(count); });
}

}  // namespace pairgrad
