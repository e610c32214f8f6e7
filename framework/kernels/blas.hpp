#pragma once

#include <string>

#include "pairgrad/framework/kernels/matrix.hpp"

namespace pairgrad {

/// OpenBLAS's name for the kernel that it chose for this processor.
std::string blas_kernel();

namespace kernels {

/// Holds OpenBLAS to one thread, since ours already fill the cores, and then gives the program its setting back.
class OneBlasThread {
 public:
  OneBlasThread();
  OneBlasThread(const OneBlasThread&) = delete;
  OneBlasThread& operator=(const OneBlasThread&) = delete;
  ~OneBlasThread();

 private:
  int own_before_ = 1;
};

/// False for a serial OpenBLAS, which may not be thread-safe; for more callers than it may have buffers for; and under
/// `ulimit -v`, where failing to map one would end the program.
bool blas_is_safe();

/// Whether BLAS can take the matrix: one stride is 1, the other clears it, and every size fits in its `int`.
template <class T>
bool blas_accepts(const Matrix<T>& x);

/// out = a b, or out += a b, on the calling thread.
template <class T>
void blas_multiply(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, bool add);

}  // namespace kernels
}  // namespace pairgrad
