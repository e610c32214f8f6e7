#pragma once

#include <nanobind/nanobind.h>

namespace pairgrad::python {

/// Lets other Python threads run during a call.
using Unlocked = nanobind::call_guard<nanobind::gil_scoped_release>;

/// Adds `Tensor`, `DType` and the operations, so that a formula can be written in Python.
void bind_operations(nanobind::module_& m);

}  // namespace pairgrad::python
