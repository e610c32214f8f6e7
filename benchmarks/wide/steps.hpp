// How a model's step is timed and checked. steps.py does the same for PyTorch.
#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>
#include <fstream>
#include <iostream>
#include <optional>
#include <pairgrad/pairgrad.hpp>
#include <string>
#include <vector>

namespace wide {

namespace pg = pairgrad;
using Batch = pg::NamedTensors;

// The command line, from the model's name on.
inline std::vector<std::string> arguments;
inline bool flag(const std::string& name) { return std::ranges::count(arguments, name) > 0; }
inline std::string option(const std::string& name, const std::string& fallback) {
  const auto found = std::ranges::find(arguments, name);
  return arguments.end() - found > 1 ? found[1] : fallback;
}

inline double status_mb(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size() + 1)) / 1024;
  }
  return 0;
}

inline double clock_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}
inline double cpu_ms() { return 1000.0 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

template <class Model, class Loss>
void run(Model model, const Batch& batch, Loss loss) {
  const bool training = !arguments[0].ends_with("_test");
  Batch file;
  for (const auto& [name, value] : pg::weights_of(model)) file["weights/" + name] = value;
  for (const auto& [name, value] : batch) file["batch/" + name] = pg::compute(value);

  const pg::TilingScope budget({.lean_above_bytes = std::stol(option("--budget", "512")) << 20});
  std::optional<pg::AtOnce> at_once;
  if (flag("--at-once")) at_once.emplace();
  pg::Adam adam(model, {.learning_rate = 1e-4});
  const auto step = [&](Batch* gradients_out = nullptr) -> std::pair<double, double> {
    if (!training) {
      const pg::NoGrad no_grad;
      return {loss(model, batch).item(), 0};
    }
    pg::Tape tape;
    const pg::Gradients gradients = tape.backward(loss(model, batch));
    if (gradients_out) {
      for (const auto& [name, parameter] : pg::named_parameters(model)) {
        (*gradients_out)["gradients/" + name] = gradients[parameter];
      }
    }
    return {gradients.loss(), adam.step(gradients)};
  };

  pg::release_cached_memory();
  std::ofstream("/proc/self/clear_refs") << 5;  // Resets the peak.
  const double before = status_mb("VmRSS");
  const auto [first_loss, gradient_norm] = step(flag("--save") ? &file : nullptr);
  std::vector<double> times, cpu_times;
  for (const double end = clock_ms() + 1000 * std::stod(option("--seconds", "2"));
       times.size() < 3 || clock_ms() < end;) {
    const double start = clock_ms(), cpu_start = cpu_ms();
    step();
    times.push_back(clock_ms() - start);
    cpu_times.push_back(cpu_ms() - cpu_start);
  }
  std::ranges::sort(times);
  std::ranges::sort(cpu_times);
  fmt::print(R"({{"model": "{}", "engine": "pairgrad", "ms": {:.2f}, "best_ms": {:.2f}, "cpu_ms": {:.2f}, )"
             R"("peak_mb": {:.0f}, "loss": {:.7g}, "gradient_norm": {:.7g}}})"
             "\n",
             arguments[0], times[times.size() / 2], times[0], cpu_times[times.size() / 2], status_mb("VmHWM") - before,
             first_loss, gradient_norm);

  if (flag("--save")) pg::save_arrays(option("--save", ""), file);
  if (flag("--profile")) {
    const pg::Profile profile;
    step();
    std::cerr << profile << '\n';
  }
  if (flag("--plan")) {
    const pg::PlanLog plan;
    step();
    std::cerr << plan << '\n';
  }
}

}  // namespace wide
