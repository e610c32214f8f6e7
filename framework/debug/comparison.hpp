#pragma once

#include "experiment.hpp"

namespace pairgrad::detail {

/// Compares one variable's gradient with finite differences, and gives the row its verdict if they differ.
void compare_with_differences(Experiment& experiment, Experiment::Variable& variable, const GradcheckOptions& options,
                              GradcheckReport::Row& row);

}  // namespace pairgrad::detail
