#pragma once

#include "task.hpp"

/// Draws a PNG of the contacts, the predicted distances, the true ones if known, and the loss if there is a history.
void draw_figure(const std::filesystem::path& path, const std::string& title, const Example& example,
                 const pg::Tensor& predicted, const std::vector<pg::StepMetrics>& history = {});
