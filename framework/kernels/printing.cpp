#include <sstream>

#include "array.hpp"

// Under a name of our own, no instantiation is shared with user code that configures xtensor differently.
#define xt pairgrad_xt  // NOLINT(readability-identifier-naming)
#include "xtensor_headers.hpp"

namespace pairgrad::kernels {

std::string describe(const Array& x) {
  std::ostringstream text;
  text << x.dtype << ' ' << x.shape << (x.rank() > 1 ? '\n' : ' ');
  const Array values = contiguous(x);
  const std::vector<std::size_t> shape(x.shape.begin(), x.shape.end());
  with_type(x.dtype, [&]<class T>() { text << xt::adapt(values.data<T>(), x.size(), xt::no_ownership(), shape); });
  return text.str();
}

}  // namespace pairgrad::kernels
