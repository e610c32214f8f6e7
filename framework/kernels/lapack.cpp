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

enum class Pivots { sound, small, zero };

// A pivot this far below an element of the upper factor may be all that rounding has left of a 0.
template <class T>
constexpr T small_pivot = sizeof(T) == 4 ? 0x1p-6 : 0x1p-20;

// Gaussian elimination with row swaps, on columns in memory, for matrices so small that calling LAPACK takes longer
// than the arithmetic. It leaves the solution in `b`.
template <class T>
Pivots eliminate(T* a, T* b, int n, int k) {
  const auto column = [&](int j) { return j < n ? a + j * n : b + (j - n) * n; };
  T largest = 0;
  bool is_small = false;
  for (int i = 0; i < n; ++i) {
    T* pivots = column(i);
    const auto best =
        std::max_element(pivots + i, pivots + n, [](T x, T y) { return std::abs(x) < std::abs(y); }) - pivots;
    if (pivots[best] == 0) return Pivots::zero;
    is_small |= std::abs(pivots[best]) < small_pivot<T> * largest;
    for (int j = i; j < n + k; ++j) std::swap(column(j)[i], column(j)[best]);
    for (int j = i + 1; j < n; ++j) largest = std::max(largest, std::abs(column(j)[i]));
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
  return is_small ? Pivots::small : Pivots::sound;
}

// The same for any size. `swaps` has room for n.
template <class T>
Pivots solve_in_place(T* a, T* b, int n, int k, int* swaps) {
  if (n <= 6) return eliminate(a, b, n, k);
  if (cxxlapack::getrf<int>(n, n, a, n, swaps) != 0) return Pivots::zero;
  cxxlapack::getrs<int>('N', n, k, a, n, swaps, b, n);
  int larger = 0;
  for (Index j = 0; j < n; ++j) {
    const T bound = std::abs(a[j * n + j]) / small_pivot<T>;
    for (Index i = 0; i < j; ++i) larger |= std::abs(a[j * n + i]) > bound;
  }
  return larger ? Pivots::small : Pivots::sound;
}

// Whether rounding could account for the whole determinant, however the rows and the columns are scaled.
template <class T>
bool is_singular(const Matrix<T>& given, int* swaps) {
  const Index n = given.rows;
  std::vector<T> a(n * n), inverse(n * n);
  for (Index i = 0; i < n * n; ++i) a[i] = given.row(i % n)[i / n * given.column_stride];
  for (Index i = 0; i < n; ++i) inverse[i * n + i] = 1;
  solve_in_place(std::vector(a).data(), inverse.data(), static_cast<int>(n), static_cast<int>(n), swaps);

  // An element times its partner in the inverse is the determinant's relative change for one of that element.
  double squares = 0;
  for (Index i = 0; i < n * n; ++i) squares += std::pow(double{a[i]} * inverse[i % n * n + i / n], 2);
  if (!(2 * std::sqrt(n * squares) * std::numeric_limits<T>::epsilon() < 1)) return true;

  // That misses rounding which fills in for zeros. But only a true inverse keeps shrinking a residual.
  std::vector<double> residual(n), x(n);
  for (Index i = 0; i < n; ++i) residual[i] = std::sqrt(i + 2.5);
  std::array<double, 5> sizes{};
  for (double& size : sizes) {
    std::fill(x.begin(), x.end(), 0);
    for (Index j = 0; j < n; ++j) {
      for (Index i = 0; i < n; ++i) x[i] += inverse[j * n + i] * residual[j];
    }
    for (Index j = 0; j < n; ++j) {
      for (Index i = 0; i < n; ++i) residual[i] -= a[j * n + i] * x[j];
    }
    for (const double value : residual) size += std::abs(value);
  }
  return !(sizes.back() <= sizes.front() / 256);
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
    std::vector<int> swaps(n);
    with_float_type(a.dtype, [&]<class T>() {
      for (Index i = first; i < end; ++i) {
        const Pivots pivots =
            solve_in_place(factors.data<T>() + i * n * n, columns.data<T>() + i * n * k, n, k, swaps.data());
        require(pivots == Pivots::sound || (pivots == Pivots::small && !is_singular(matrix_of<T>(a, i), swaps.data())),
                "{}: matrix {} of {} is singular to within the rounding of {}", operation, i, a.shape, a.dtype);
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
