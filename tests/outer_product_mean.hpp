#pragma once

#include "tests/support.hpp"

// The module of the example, which is one file with a main of its own.
#define main inline new_module_example  // NOLINT(readability-identifier-naming)
#include "examples/new_module.cpp"      // NOLINT(bugprone-suspicious-include)
#undef main
