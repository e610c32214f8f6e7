// How a cell is made, checked and timed. cells.py does the same for PyTorch.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <memory>
#include <regex>
#include <string>

#include "inputs.hpp"

namespace wide {

using Tensors = std::vector<Tensor>;

struct Results {
  Tensors outputs, gradients;
};
using Step = std::function<Results()>;
using Function = std::function<Tensor(const Tensors&)>;

struct Cell {
  std::string name;
  std::function<Step()> prepare;
};
inline std::vector<Cell> cells;
inline pg::Rng rng(0);

// Computed, and in memory of its own if it is only a broadcast.
inline Tensor forced(const Tensor& x) {
  const auto& array = x.array();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (array.strides[axis] == 0 && x.shape()[axis] > 1) return pg::compute(pg::contiguous(x));
  }
  return x;
}

inline Step pass(const std::vector<Input>& inputs, const Function& f,
                 const std::vector<pg::Parameter>& parameters = {}) {
  Tensors values;
  values.reserve(inputs.size());
  for (const Input& input : inputs) values.push_back(input.make(values.size() + 1));
  if (std::ranges::none_of(inputs, &Input::has_gradient)) return [=] { return Results{{forced(f(values))}, {}}; };
  const Tensor sample = f(values);
  const Tensor cotangent = uniform(sample.shape(), 99, -1, 1, sample.dtype());
  return [=] {
    pg::Tape tape;
    Tensors x = values;
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (inputs[i].has_gradient) tape.watch(x[i]);
    }
    Results results{{pg::compute(f(x))}, {}};
    const pg::Gradients gradients = tape.backward(results.outputs[0], cotangent);
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (inputs[i].has_gradient) results.gradients.push_back(forced(gradients[x[i]]));
    }
    for (const pg::Parameter& parameter : parameters) results.gradients.push_back(forced(gradients[parameter]));
    return results;
  };
}

inline void cell(const std::string& name, const std::vector<Input>& inputs, const Function& f) {
  cells.push_back({name, [=] { return pass(inputs, f); }});
}

// The module is called with the inputs. Each parameter is seeded by its path.
template <class Module, class Options>
void module_cell(const std::string& name, const Options& options, const std::vector<Input>& inputs,
                 DType dtype = DType::float32) {
  cells.push_back({name, [=] {
                     const Module module = pg::cast(Module(options, rng), dtype);
                     std::vector<pg::Parameter> parameters;
                     for (const auto& [path, parameter] : pg::named_parameters(module)) {
                       std::uint32_t seed = 0;
                       for (const char letter : path) seed = (seed * 31 + letter) % 4093;
                       const double bound = 1 / std::sqrt(options.channels);
                       parameter.assign(uniform(parameter.shape(), seed, -bound, bound, dtype));
                       parameters.push_back(parameter);
                     }
                     const auto call = [module](const Tensors& x) {
                       if constexpr (std::is_same_v<Module, pg::AttentionPairBias>) {
                         return module(x[0], x[1], x[2]);
                       } else if constexpr (std::is_same_v<Module, pg::Transition>) {
                         return module(x[0]);
                       } else {
                         return module(x[0], x.size() > 1 ? x[1] : Tensor{});
                       }
                     };
                     return pass(inputs, call, parameters);
                   }});
}

struct Weights {
  std::vector<pg::Parameter> all;
  void visit(pg::Visitor& v) { v("w", all); }
};

template <class Optimizer, class Options>
void optimizer_cell(const std::string& name, const Options& options, int count, const Shape& shape) {
  cells.push_back({name, [=]() -> Step {
                     Weights weights;
                     pg::Gradients gradients;
                     for (int i = 0; i < count; ++i) {
                       weights.all.emplace_back(uniform(shape, i, -1, 1, DType::float32));
                       gradients.set(weights.all.back(), uniform(shape, count + i, -1, 1, DType::float32));
                     }
                     return [=, optimizer = std::make_shared<Optimizer>(weights, options)] {
                       optimizer->step(gradients);
                       return Results{{pg::compute(weights.all.back().value())}, {}};
                     };
                   }});
}

// Two models take turns, so that the average keeps moving.
inline void average_cell(const std::string& name, int count, const Shape& shape) {
  cells.push_back({name, [=]() -> Step {
                     std::array<Weights, 2> models;
                     for (int i = 0; i < 2 * count; ++i)
                       models[i / count].all.emplace_back(uniform(shape, i, -1, 1, DType::float32));
                     const auto averaged = std::make_shared<pg::AveragedModel<Weights>>(models[0]);
                     averaged->update_parameters(models[0]);
                     return [=] {
                       averaged->update_parameters(models[averaged->n_averaged() % 2]);
                       return Results{{averaged->module.all.back()}, {}};
                     };
                   }});
}

// It tells values, signs and positions apart, and does not cancel.
inline double checksum(const Tensors& tensors) {
  double total = 0;
  for (const Tensor& x : tensors) {
    for (Index i = 0; const double value : x.to_vector()) total += (std::abs(value) + value / 2) * noise(i++, 77);
  }
  return total;
}

inline double least_seconds(const Step& step, double budget) {
  double least = INFINITY;
  double spent = 0;
  for (Index repeats = 0; repeats < 2 || spent < budget; ++repeats) {
    const auto start = std::chrono::steady_clock::now();
    step();
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    least = std::min(least, seconds);
    spent += seconds;
  }
  return least;
}

inline void run_cells(const std::regex& wanted, double budget) {
  for (const auto& [name, prepare] : cells) {
    if (!std::regex_search(name, wanted)) continue;
    const Step step = prepare();
    const std::string checksums = [](const Results& first) {
      return fmt::format("{:.9g},{:.9g}", checksum(first.outputs), checksum(first.gradients));
    }(step());
    fmt::print("{}\t{:.2f}\t{}\n", name, least_seconds(step, budget) * 1e6, checksums);
    std::fflush(stdout);
  }
}

}  // namespace wide
