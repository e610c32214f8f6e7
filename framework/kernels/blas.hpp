#pragma once

#include <string>

#include "array.hpp"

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

/// Whether several of our threads may call OpenBLAS at once.
bool blas_is_safe();

/// out = a b + start on the calling thread, unless BLAS cannot safely do that. Returns whether it did.
template <class T>
bool multiply_by_blas(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& out, const Matrix<T>& start);

}  // namespace kernels
}  // namespace pairgrad
