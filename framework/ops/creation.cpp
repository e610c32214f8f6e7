#include "creation.hpp"

#include <cmath>
#include <numbers>

#include "../kernels/map.hpp"
#include "../runtime/threads.hpp"

namespace pairgrad {
namespace {

using kernels::Array;
using kernels::Formula;

// Each element is a function of its position, so the threads can share the work.
template <class T, class Element>
Tensor generate(const Shape& shape, Element element) {
  const Array result = kernels::empty(shape, dtype_of<T>);
  kernels::parallel_pieces(result.size(), kernels::rows_per_task(result.size(), 1),
                           [=, out = result.data<T>()](Index first, Index end) {
                             const Element own = element;  // A copy that the stores cannot alias
                             for (Index i = first; i < end; ++i) out[i] = own(i);
                           });
  return result;
}

// The generator is serial, so it only fills runs of words, which `convert` then turns into values in parallel.
template <class Convert>
Tensor drawn(const Shape& shape, DType dtype, Index words_each, Rng& rng, const Convert& convert) {
  constexpr Index run = 65536;
  const Array result = kernels::empty({shape.elements()}, dtype);
  for (Index first = 0; first < result.size(); first += run) {
    const Index count = std::min(run, result.size() - first);
    const Array words = kernels::empty({count * words_each}, DType::int64);
    rng.fill({words.data<std::uint64_t>(), static_cast<std::size_t>(words.size())});
    kernels::copy(convert(words.data<std::uint64_t>(), count), kernels::slice(result, 0, first, count));
  }
  return kernels::reshape(result, shape);
}

// As Rng::uniform
double fraction_of(std::uint64_t word) { return static_cast<double>(static_cast<Index>(word >> 11)) * 0x1p-53; }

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
  const Array result = kernels::empty(shape, dtype);
  kernels::copy(kernels::scalar(value, dtype), result);
  return result;
}

Tensor detail::whole_range(Index start, Index stop, Index step) {
  require(step != 0, "arange: the step must not be zero");
  const Index count = divide_up(std::max<Index>(0, step > 0 ? stop - start : start - stop), std::abs(step));
  return generate<Index>({count}, [=](Index i) { return start + step * i; });
}

Tensor detail::real_range(double start, double stop, double step) {
  const double count = std::ceil((stop - start) / step);
  require(std::abs(count) < 0x1p62 && std::isfinite(step), "arange: there is no range from {} to {} in steps of {}",
          start, stop, step);
  return generate<float>({std::max<Index>(0, static_cast<Index>(count))},
                         [=](Index i) { return static_cast<float>(start + step * static_cast<double>(i)); });
}

Tensor linspace(double start, double stop, Count count, DType dtype) {
  require(count >= 0 && std::isfinite(start) && std::isfinite(stop),
          "linspace: the count {} must not be negative, and the ends {} and {} must be finite", count, start, stop);
  const auto steps = static_cast<double>(std::max<Index>(1, count - 1));
  const Array result = kernels::empty({count}, dtype);
  constexpr int run = 4096;
  kernels::parallel_pieces(count, 8 * run, [&](Index first, Index end) {
    const Array values = kernels::empty({run}, DType::float64);
    for (; first < end; first += run) {
      const int size = static_cast<int>(std::min<Index>(run, end - first));
      double* out = values.data<double>();
      const double from = start, step = (stop - start) / steps, before = static_cast<double>(first);
      for (int i = 0; i < size; ++i) out[i] = from + step * (before + i);
      if (first + size == count && count > 1) out[size - 1] = stop;
      kernels::copy(kernels::slice(values, 0, 0, size), kernels::slice(result, 0, first, size));
    }
  });
  return result;
}

Tensor eye(Count rows, Count columns, DType dtype) {
  require(rows >= 0 && columns >= 0, "eye: the sizes must not be negative, but are {} and {}", rows, columns);
  const Array result = kernels::zeros({rows, columns}, dtype);
  kernels::copy(kernels::scalar(1, dtype), {result.memory, {std::min<Index>(rows, columns)}, {columns + 1}, dtype});
  return result;
}

// Box and Muller's transform, as in Rng::normal, but on vectors.
Tensor randn(const Shape& shape, Rng& rng, DType dtype) {
  require(is_float(dtype), "randn: the type must be float32 or float64, not {}", dtype);
  return drawn(shape, dtype, 2, rng, [](const std::uint64_t* words, Index count) {
    using kernels::map_over;
    Array radii = generate<double>({count}, [=](Index i) { return 1 - fraction_of(words[2 * i]); }).release();
    Array angles = generate<double>({count}, [=](Index i) {
                     return 2 * std::numbers::pi * fraction_of(words[2 * i + 1]);
                   }).release();
    radii = map_over(Formula::multiply, map_over(Formula::log, std::move(radii)), kernels::scalar(-2, DType::float64));
    return map_over(Formula::multiply, map_over(Formula::sqrt, std::move(radii)),
                    map_over(Formula::cos, std::move(angles)));
  });
}

Tensor rand(const Shape& shape, Rng& rng, DType dtype) {
  require(is_float(dtype), "rand: the type must be float32 or float64, not {}", dtype);
  return drawn(shape, dtype, 1, rng, [dtype](const std::uint64_t* words, Index count) {
    return with_float_type(dtype, [&]<class T>() {
      const T below_one = std::nextafter(T(1), T(0));  // Rounding to float32 could give 1.
      return generate<T>({count}, [=](Index i) { return std::min(T(fraction_of(words[i])), below_one); });
    });
  });
}

Tensor randint(const Shape& shape, Count count, Rng& rng) {
  require(count > 0, "randint: the count must be positive, but is {}", count);
  const auto range = static_cast<std::uint64_t>(Index{count});
  return drawn(shape, DType::int64, 1, rng, [&](std::uint64_t* words, Index size) {
    // As in Rng::below, the few words that would make the small results likelier are drawn again.
    const auto is_unfair = [least = -range % range](std::uint64_t word) { return word < least; };
    for (std::uint64_t* kept = words; (kept = std::remove_if(kept, words + size, is_unfair)) != words + size;)
      rng.fill({kept, words + size});
    return generate<Index>({size}, [=](Index i) { return static_cast<Index>(words[i] % range); });
  });
}

}  // namespace pairgrad
