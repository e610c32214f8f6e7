// In PyTorch's process, a call to BLAS may reach PyTorch's own copy and start its threads under ours. So every product
// uses our kernel, and the wheel needs no library.
#include "../framework/kernels/blas.hpp"

namespace pairgrad::kernels {

template <class T>
bool multiply_by_blas(const Matrix<T>& /*a*/, const Matrix<T>& /*b*/, const Matrix<T>& /*out*/,
                      const Matrix<T>& /*start*/) {
  return false;
}

template bool multiply_by_blas(const Matrix<float>&, const Matrix<float>&, const Matrix<float>&, const Matrix<float>&);
template bool multiply_by_blas(const Matrix<double>&, const Matrix<double>&, const Matrix<double>&,
                               const Matrix<double>&);

}  // namespace pairgrad::kernels
