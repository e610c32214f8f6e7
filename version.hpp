#pragma once

namespace pairgrad {

/// The build reads the project's version from this line.
constexpr const char* version = "0.3.0";

}  // namespace pairgrad
