#pragma once

#include "trace.hpp"

/// Draws a PNG of the contacts, the predicted distances and trace, the true ones if the chain has points, on which the
/// trace then lies, and the loss if there is a history.
void draw_figure(const std::filesystem::path& path, const std::string& title, const Chain& chain,
                 const Example& example, const pg::Tensor& distances, const pg::Tensor& trace,
                 const std::vector<pg::StepMetrics>& history = {});
