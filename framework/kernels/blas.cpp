#include "blas.hpp"

#include <dlfcn.h>

#include <cassert>
#include <complex>
#include <limits>
#include <mutex>

#include "../runtime/machine.hpp"
#include "../runtime/threads.hpp"
#include "routines.hpp"

// xtensor-blas's lower layer, which takes leading dimensions. Renamed so that user code shares no instantiation.
#define cxxblas pairgrad_cxxblas  // NOLINT(readability-identifier-naming)
#include <xtensor-blas/xblas_config.hpp>
// The configuration must come first.
#include <xflens/cxxblas/cxxblas.cxx>  // NOLINT(bugprone-suspicious-include)

extern "C" {
void openblas_set_num_threads(int count);
int openblas_get_num_threads();
int openblas_get_parallel();
char* openblas_get_corename();
}

namespace pairgrad {

std::string blas_kernel() { return openblas_get_corename(); }

namespace kernels {
namespace {

template <class T>
bool is_row_major(const Matrix<T>& x) {
  return x.column_stride == 1 && x.row_stride >= x.columns;
}

template <class T>
int leading_dimension(const Matrix<T>& x) {
  return static_cast<int>(is_row_major(x) ? x.row_stride : x.column_stride);
}

template <class T>
cxxblas::Transpose orientation(const Matrix<T>& x) {
  return is_row_major(x) ? cxxblas::NoTrans : cxxblas::Trans;
}

enum BlasBuild { serial, with_threads, with_openmp };

template <class T>
bool blas_accepts(const Matrix<T>& x) {
  return (is_row_major(x) || is_row_major(x.transposed())) &&
         std::max({x.rows, x.columns, x.row_stride, x.column_stride}) <= std::numeric_limits<int>::max();
}

// A build with OpenMP follows the calling thread's own count.
template <class Function>
Function* from_openmp(const char* name) {
  return openblas_get_parallel() == with_openmp ? reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name)) : nullptr;
}

auto* const get_openmp = from_openmp<int()>("omp_get_max_threads");
auto* const set_openmp = from_openmp<void(int)>("omp_set_num_threads");
std::mutex mutex;
int users = 0;
int shared_before = 1;

}  // namespace

// Not a serial build, which may not be thread-safe; no more callers than it may have buffers for; and no `ulimit -v`,
// under which failing to map one would end the program.
bool blas_is_safe() {
  return openblas_get_parallel() != serial && threads() <= 32 &&
         address_space_left() == std::numeric_limits<Index>::max();
}

OneBlasThread::OneBlasThread() {
  if (set_openmp) {
    own_before_ = get_openmp();
    set_openmp(1);
  } else if (const std::lock_guard lock(mutex); users++ == 0 && (shared_before = openblas_get_num_threads()) != 1) {
    openblas_set_num_threads(1);
  }
}

OneBlasThread::~OneBlasThread() {
  if (set_openmp) {
    set_openmp(own_before_);
  } else if (const std::lock_guard lock(mutex); --users == 0 && shared_before != 1) {
    openblas_set_num_threads(shared_before);
  }
}

template <class T>
bool multiply_by_blas(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, const Matrix<T>& start) {
  if (!blas_accepts(a) || !blas_accepts(b) || !blas_accepts(out) || !blas_is_safe()) return false;
  if (start.data && start.data != out.data) routines<T>().copy(start, out);
  const OneBlasThread scope;
  cxxblas::gemm<int>(cxxblas::RowMajor, orientation(a), orientation(b), static_cast<int>(a.rows),
                     static_cast<int>(b.columns), static_cast<int>(a.columns), T(1), static_cast<const T*>(a.data),
                     leading_dimension(a), static_cast<const T*>(b.data), leading_dimension(b), T(start.data ? 1 : 0),
                     out.data, leading_dimension(out));
  return true;
}

template bool multiply_by_blas(const Matrix<float>&, const Matrix<float>&, const Matrix<float>&, const Matrix<float>&);
template bool multiply_by_blas(const Matrix<double>&, const Matrix<double>&, const Matrix<double>&,
                               const Matrix<double>&);

}  // namespace kernels
}  // namespace pairgrad
