#pragma once

namespace pairgrad {

/// The build reads the project's version from this line.
constexpr const char* version = "0.2.0";

}  // namespace pairgrad
