#pragma once

#include <optional>
#include <vector>

#include "../nn/rng.hpp"
#include "arguments.hpp"

namespace pairgrad {

/// A number, or a braced list of numbers or of equally long lists.
class Literal {
 public:
  template <class Number>
  requires std::is_arithmetic_v<Number> Literal(Number number)
      : reals_{static_cast<double>(number)}, dtype_(std::min(dtype_of<Number>, DType::float32)) {
    if constexpr (std::is_integral_v<Number>) integers_.push_back(static_cast<Index>(number));
  }
  Literal(std::initializer_list<Literal> items);

 private:
  friend Tensor tensor(const Literal& values, std::optional<DType> dtype);
  std::vector<double> reals_;
  std::vector<Index> integers_;  // Beside the reals, which cannot hold every one exactly
  Shape shape_;
  DType dtype_ = DType::boolean;
};

/// `tensor({{1.0, 2.0}, {3.0, 4.0}})`. Unless a type is given, it is float32, int64 or bool, as the numbers are
/// written.
Tensor tensor(const Literal& values, std::optional<DType> dtype = std::nullopt);

/// A copy of row-major values, in their own type. The shape defaults to one axis.
template <class T>
requires std::is_arithmetic_v<T> Tensor tensor(const std::vector<T>& values,
                                               std::optional<Shape> shape = std::nullopt) {
  if (!shape) shape = Shape{std::ssize(values)};
  require(shape->elements() == std::ssize(values), "tensor: {} values do not fill shape {}", values.size(), *shape);
  const kernels::Array result = kernels::empty(*shape, dtype_of<T>);
  std::copy(values.begin(), values.end(), result.data<Stored<T>>());
  return result;
}

/// One value throughout.
Tensor full(const Shape& shape, double value, DType dtype = DType::float32);
inline Tensor zeros(const Shape& shape, DType dtype = DType::float32) { return full(shape, 0, dtype); }
inline Tensor ones(const Shape& shape, DType dtype = DType::float32) { return full(shape, 1, dtype); }

namespace detail {
Tensor whole_range(Index start, Index stop, Index step);
Tensor real_range(double start, double stop, double step);
}  // namespace detail

/// The values start, start + step, ... short of `stop`: int64, or float32 if an argument is a float.
template <class Start, class Stop, class Step = int>
Tensor arange(Start start, Stop stop, Step step = 1) {
  if constexpr (std::is_floating_point_v<decltype(start + stop + step)>) {
    return detail::real_range(start, stop, step);
  } else {
    return detail::whole_range(Count(start), Count(stop), Count(step));
  }
}
Tensor arange(auto stop) { return arange(0, stop); }

/// `count` evenly spaced values, from `start` to `stop` itself.
Tensor linspace(double start, double stop, Count count, DType dtype = DType::float32);

/// Ones on the diagonal, and zeros elsewhere.
Tensor eye(Count rows, Count columns, DType dtype = DType::float32);
inline Tensor eye(Count size, DType dtype = DType::float32) { return eye(size, size, dtype); }

/// Standard normal, uniform in [0, 1), and int64 uniform in [0, count).
Tensor randn(const Shape& shape, Rng& rng, DType dtype = DType::float32);
Tensor rand(const Shape& shape, Rng& rng, DType dtype = DType::float32);
Tensor randint(const Shape& shape, Count count, Rng& rng);

/// With the shape and type of `x`.
inline Tensor full_like(const Tensor& x, double value) { return full(x.shape(), value, x.dtype()); }
inline Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
inline Tensor ones_like(const Tensor& x) { return full_like(x, 1); }
inline Tensor randn_like(const Tensor& x, Rng& rng) { return randn(x.shape(), rng, x.dtype()); }
inline Tensor rand_like(const Tensor& x, Rng& rng) { return rand(x.shape(), rng, x.dtype()); }

}  // namespace pairgrad
