#pragma once

#include "tests/support.hpp"

using Tensors = std::vector<Tensor>;
using Samples = std::vector<std::vector<Shape>>;

/// One row drives an operation's value, gradient and error tests.
struct Operation {
  std::string name;
  std::function<Tensor(const Tensors&)> run;
  std::function<Tensor(const Tensors&)> expected;  ///< By plain loops, on float64 copies of the inputs
  Samples samples;                                 ///< Each is also tried with strided inputs.
  std::function<void(const Tensors&)> misuse;      ///< Gets the first sample.
  std::string complaint;                           ///< A part of the error that `misuse` causes
  bool differentiable = true;
};

std::vector<Operation> operation_table();
