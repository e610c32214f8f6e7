#include "pairgrad/framework/debug/experiment.hpp"

#include <cmath>

#include "pairgrad/framework/ops/arithmetic.hpp"
#include "pairgrad/framework/ops/creation.hpp"
#include "pairgrad/framework/ops/functions.hpp"
#include "pairgrad/framework/ops/joining.hpp"
#include "pairgrad/framework/ops/reductions.hpp"
#include "pairgrad/framework/ops/shapes.hpp"
#include "pairgrad/framework/record.hpp"

namespace pairgrad::detail {
namespace {

bool is_mask_or_index(const Tensor& x) {
  return !is_float(x.dtype()) || (x.size() > 0 && sum(x != 0 && x != 1).item() == 0);
}

bool agree(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && (a.size() == 0 || sum(abs(a - b) > 1e-9 * (1 + max(abs(a)))).item() == 0);
}

// A function that treats each row alone gives a row the same result by itself as among other rows.
bool treats_rows_alone(const TileFunction& function, const std::vector<Tensor>& rows,
                       const std::vector<Tensor>& results, double spread) {
  const Index count = rows[0].shape()[0];
  std::vector<Tensor> last_alone = rows;
  std::vector<Tensor> among_others = rows;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!rows[i].defined()) continue;
    last_alone[i] = slice(rows[i], 0, -1);
    const auto other = [&](double factor) {
      return is_mask_or_index(rows[i]) ? last_alone[i] : last_alone[i] * factor;
    };
    among_others[i] = concatenate({other(1 - 2 * spread), rows[i], other(1 + spread)});
  }
  const std::vector<Tensor> alone = function(last_alone);
  const std::vector<Tensor> among = function(among_others);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!agree(slice(results[i], 0, -1), alone.at(i)) || !agree(results[i], slice(among.at(i), 0, 1, count + 1)))
      return false;
  }
  return true;
}

}  // namespace

Experiment::Experiment(TileFunction function, const std::vector<Tensor>& inputs, const GradcheckOptions& options)
    : function_(std::move(function)),
      inputs_(inputs.size()),
      random_parameters_(options.random_parameters),
      rng_(options.seed),
      parameter_seed_(rng_.bits()) {
  for (const Tensor& x : inputs) {
    const bool is_real = x.defined() && is_float(x.dtype());
    variables.push_back({is_real ? cast(stop_gradient(x), DType::float64) : x, 0, is_real && !is_mask_or_index(x)});
  }
}

Tensor Experiment::substitute(Index identity, const Tensor& value, bool frozen) {
  if (identity > began_) return cast(value, DType::float64);  // The function makes it anew on each run.
  const std::lock_guard lock(mutex_);
  for (const Variable& variable : variables) {
    if (variable.identity == identity) return variable.value;
  }
  const NoGrad paused;
  Tensor copy = cast(value, DType::float64);
  if (random_parameters_) {
    // Zero weights would let any gradient pass. The noise is of the size of ordinary initial weights.
    Rng rng(parameter_seed_ + variables.size());
    const Index fan_in = value.rank() > 1 ? std::max<Index>(value.shape()[0], 4) : 16;
    copy += randn_like(copy, rng) / std::sqrt(fan_in);
  }
  return variables.emplace_back(Variable{copy, identity, !frozen}).value;
}

// Only the calling thread gets this far with an older Rng, since tiles may not draw from one.
void Experiment::before_draw(Rng& rng, Moment created) {
  if (created < began_) borrowed_rngs_.try_emplace(&rng, rng.state());
}

void Experiment::before_tiling(const TileFunction& function, const std::vector<Tensor>& rows) {
  if (!checks_tiles_ || rows[0].shape()[0] == 0) return;
  const Override inline_tiles(context().in_tile, true);
  const Override isolated(context().isolated_at, now());
  const std::vector<Tensor> results = function(rows);
  for (const double spread : {0.125, 0.0}) {
    try {
      if (treats_rows_alone(function, rows, results, spread)) return;
      break;
    } catch (const Error&) {  // Rescaled rows may be invalid. If exact copies are too, it works only on so many rows.
    }
  }
  const std::lock_guard lock(mutex_);
  faults = {
      fmt::format("a function given to tiled mixes rows: its result for a row of {} depends on the rows beside "
                  "it, and so on the size of a tile",
                  rows[0].shape())};
}

std::vector<Tensor> Experiment::input_values() const {
  std::vector<Tensor> values(inputs_);
  for (std::size_t i = 0; i < inputs_; ++i) values[i] = variables[i].value;
  return values;
}

Tensor Experiment::run(const std::vector<Tensor>& inputs) {
  std::vector<Tensor> flat = function_(inputs);
  for (auto& [rng, state] : borrowed_rngs_) rng->set_state(state);  // So that dropout repeats
  for (Tensor& output : flat) output = reshape(cast(output, DType::float64), {output.size()});
  return concatenate(flat);
}

std::vector<double> Experiment::outputs() { return run(input_values()).to_vector(); }

double Experiment::random_weight() {
  const double value = 2 * rng_.uniform() - 1;
  return value + std::copysign(0.5, value);
}

void Experiment::start() {
  const std::vector<double> first = outputs();
  const auto is_finite = [](double value) { return std::isfinite(value); };
  if (!std::all_of(first.begin(), first.end(), is_finite)) {
    faults = {
        "the output holds a NaN or an infinity; if a parameter must stay near its value, set random_parameters = "
        "false"};
    return;
  }
  checks_tiles_ = true;
  const bool repeats = outputs() == first;
  checks_tiles_ = false;
  if (!repeats) faults.emplace_back("the function gives another result each time, so it has no derivative to check");
  // A huge output, such as a masked logit, weighs less, or its rounding would drown the others.
  for (const double value : first) cotangent_.push_back(random_weight() / std::max(1.0, std::abs(value) / 100));
}

void Experiment::differentiate() {
  Tape tape;
  std::vector<Tensor> inputs = input_values();
  for (std::size_t i = 0; i < inputs_; ++i) {
    if (variables[i].varies) tape.watch(inputs[i]);
  }
  const Tensor output = run(inputs);
  if (!is_tracked(output)) return;
  const Gradients gradients = tape.backward(output, tensor(cotangent_));
  for (std::size_t i = 0; i < variables.size(); ++i) {
    Variable& variable = variables[i];
    if (i < inputs_ && variable.varies && gradients.contains(inputs[i])) variable.gradient = gradients[inputs[i]];
    if (gradients.by_parameter().contains(variable.identity))
      variable.gradient = gradients.by_parameter().at(variable.identity);
  }
}

}  // namespace pairgrad::detail
