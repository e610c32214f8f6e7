#include "lapack.hpp"

#include <mutex>

#include "../runtime/machine.hpp"
#include "../runtime/threads.hpp"
#include "blas.hpp"

// Renamed so that user code shares no instantiation.
#define xt pairgrad_xt                // NOLINT(readability-identifier-naming)
#define cxxblas pairgrad_cxxblas      // NOLINT(readability-identifier-naming)
#define cxxlapack pairgrad_cxxlapack  // NOLINT(readability-identifier-naming)
#include <xtensor-blas/xlinalg.hpp>

namespace pairgrad::kernels {
namespace {

using Dense = xt::xtensor<double, 2>;

// Calls task(first, end) for runs of the matrices of `x`, on as many threads as OpenBLAS allows.
void share_out_matrices(const Array& x, const std::function<void(Index, Index)>& task) {
  // OpenBLAS does not survive a failure to map its buffer, and a serial build may not be thread-safe.
  require(address_space_left() > Index{160} << 20, "out of memory: OpenBLAS needs 160 MiB more than ulimit allows");
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const Index size = x.shape.from(-2).elements();
  const Index count = size == 0 ? 0 : x.size() / size;
  parallel_pieces(count, blas_is_safe() ? rows_per_task(count, 64 * size) : count, [&](Index first, Index end) {
    const OneBlasThread scope;
    task(first, end);
  });
}

// Gaussian elimination with row swaps, on columns in memory, for matrices so small that calling LAPACK takes longer
// than the arithmetic. It leaves the solution in `b`, and returns false if `a` is singular.
template <class T>
bool eliminate(T* a, T* b, int n, int k) {
  const auto column = [&](int j) { return j < n ? a + j * n : b + (j - n) * n; };
  for (int i = 0; i < n; ++i) {
    T* pivots = column(i);
    const auto best =
        std::max_element(pivots + i, pivots + n, [](T x, T y) { return std::abs(x) < std::abs(y); }) - pivots;
    if (pivots[best] == 0) return false;
    for (int j = i; j < n + k; ++j) std::swap(column(j)[i], column(j)[best]);
    for (int j = i + 1; j < n + k; ++j) {
      const T factor = column(j)[i] /= pivots[i];
      for (int row = i + 1; row < n; ++row) column(j)[row] -= factor * pivots[row];
    }
  }
  for (int j = n; j < n + k; ++j) {
    for (int i = n - 1; i > 0; --i) {
      for (int row = 0; row < i; ++row) column(j)[row] -= column(j)[i] * column(i)[row];
    }
  }
  return true;
}

// `decompose` gives a tuple of xtensor arrays with the given shapes.
template <std::size_t Count, class Decompose>
std::array<Array, Count> for_each_matrix(const Array& x, const std::array<Shape, Count>& shapes, Decompose decompose) {
  const Array all = contiguous(cast(x, DType::float64));
  std::array<Array, Count> results;
  for (std::size_t k = 0; k < Count; ++k) results[k] = empty(x.shape.before(-2) + shapes[k], DType::float64);
  const Index size = x.shape.from(-2).elements();
  share_out_matrices(x, [&](Index first, Index end) {
    Dense matrix = Dense::from_shape({static_cast<std::size_t>(x.shape[-2]), static_cast<std::size_t>(x.shape[-1])});
    for (Index i = first; i < end; ++i) {
      std::copy_n(all.data<double>() + i * size, size, matrix.data());
      const Array* result = results.data();
      const auto store = [&](const auto& part) {
        std::copy_n(part.template cbegin<xt::layout_type::row_major>(), part.size(),
                    result++->data<double>() + i * part.size());
      };
      std::apply([&](const auto&... parts) { (store(parts), ...); }, decompose(matrix));
    }
  });
  for (Array& result : results) result = cast(result, x.dtype);
  return results;
}

}  // namespace

std::array<Array, 3> svd(const Array& x) {
  const Index k = std::min(x.shape[-2], x.shape[-1]);
  return for_each_matrix(x, std::array{Shape{x.shape[-2], k}, Shape{k}, Shape{k, x.shape[-1]}},
                         [](const Dense& matrix) { return xt::linalg::svd(matrix, false); });
}

std::array<Array, 2> eigh(const Array& x) {
  return for_each_matrix(x, std::array{x.shape.from(-1), x.shape.from(-2)},
                         [](const Dense& matrix) { return xt::linalg::eigh(matrix); });
}

Array solve(std::string_view operation, const Array& a, const Array& b) {
  // LAPACK wants columns, and writes over both.
  const Array factors = empty(a.shape, a.dtype);
  const Array columns = empty(transpose(b).shape, b.dtype);
  copy(transpose(a), factors);
  copy(transpose(b), columns);
  const auto n = static_cast<int>(a.shape[-1]);
  const auto k = static_cast<int>(b.shape[-1]);
  require(k == b.shape[-1], "{}: {} has too many columns for LAPACK", operation, b.shape);
  share_out_matrices(a, [&](Index first, Index end) {
    std::vector<int> pivots(n);
    with_float_type(a.dtype, [&]<class T>() {
      for (Index i = first; i < end; ++i) {
        T* matrix = factors.data<T>() + i * n * n;
        T* solution = columns.data<T>() + i * n * k;
        const bool is_solved = n <= 6
                                   ? eliminate(matrix, solution, n, k)
                                   : cxxlapack::getrf<int>(n, n, matrix, n, pivots.data()) == 0 &&
                                         cxxlapack::getrs<int>('N', n, k, matrix, n, pivots.data(), solution, n) == 0;
        require(is_solved, "{}: matrix {} of {} is singular", operation, i, a.shape);
      }
    });
  });
  return transpose(columns);
}

Array det(const Array& x) {
  if (x.size() == 0) return contiguous(broadcast(scalar(1, x.dtype), x.shape.before(-2)));
  return for_each_matrix(x, std::array{Shape{}}, [](const Dense& matrix) {
    return std::tuple{xt::xtensor<double, 1>{xt::linalg::det(matrix)}};
  })[0];
}

}  // namespace pairgrad::kernels
