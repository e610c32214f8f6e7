#include "dtype.hpp"

#include <array>
#include <ostream>

namespace pairgrad {

std::string to_string(DType dtype) {
  return std::array{"bool", "int64", "float32", "float64"}.at(static_cast<std::size_t>(dtype));
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

}  // namespace pairgrad
