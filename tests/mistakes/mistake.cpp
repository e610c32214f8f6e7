// The build supplies one mistake at a time.
#include <pairgrad/framework/ops.hpp>

namespace pairgrad {

void mistake([[maybe_unused]] const Tensor& x) {
#if __has_include("mistake.inc")
#include "mistake.inc"
#endif
}

}  // namespace pairgrad
