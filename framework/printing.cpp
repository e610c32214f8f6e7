#include <sstream>

#include "autodiff/tensor.hpp"

// Under a name of our own, no instantiation is shared with user code that configures xtensor differently.
#define xt pairgrad_xt  // NOLINT(readability-identifier-naming)
#include "kernels/xtensor_headers.hpp"

namespace pairgrad {

std::string to_string(const Tensor& x) {
  if (!x.defined()) return "undefined";
  std::ostringstream text;
  text << x.dtype() << ' ' << x.shape() << (x.rank() > 1 ? '\n' : ' ');
  const kernels::Array values = kernels::contiguous(x);
  const std::vector<std::size_t> shape(x.shape().begin(), x.shape().end());
  with_type(x.dtype(), [&]<class T>() { text << xt::adapt(values.data<T>(), x.size(), xt::no_ownership(), shape); });
  return text.str();
}

std::ostream& operator<<(std::ostream& out, const Tensor& x) { return out << to_string(x); }

}  // namespace pairgrad
