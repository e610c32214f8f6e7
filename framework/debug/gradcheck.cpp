#include "gradcheck.hpp"

#include <ostream>

#include "../ops.hpp"
#include "../transforms/derivatives.hpp"
#include "experiment.hpp"
#include "table.hpp"

namespace pairgrad {
namespace {

using detail::Experiment;
using Verdict = GradcheckReport::Verdict;

void judge(Experiment& experiment, Experiment::Variable& variable, const GradcheckOptions& options,
           GradcheckReport::Row& row) {
  if (!variable.varies) {
    row.verdict = Verdict::held_fixed;
    return;
  }
  compare_with_differences(experiment, variable, options, row);
  if (row.verdict == Verdict::correct && !variable.gradient.defined()) {
    row.verdict = variable.identity != 0 ? Verdict::unused : Verdict::no_effect;
  }
}

std::string describe(const GradcheckReport::Row& row) {
  if (row.mismatch) {
    return fmt::format("WRONG at {}: backward gives {:.8g}, the numerical derivative is {:.8g}{}", row.mismatch->index,
                       row.mismatch->analytic, row.mismatch->numerical,
                       row.mismatch->analytic == 0 ? "; is a record missing?" : "");
  }
  constexpr std::array texts{
      "ok",
      "held fixed: frozen, an index, or taken for a mask as it holds only zeros and ones",
      "no effect on the output",
      "WRONG",
      "UNUSED: the output does not depend on it",
      "MISSING FROM visit: used, but it would be neither trained nor saved",
      "UNDECIDED: rounding hides the derivative; keep large constants out of the check, and mask with where"};
  return texts.at(static_cast<std::size_t>(row.verdict));
}

GradcheckReport report_of(Experiment& experiment, std::size_t inputs, const std::optional<Members>& module,
                          const GradcheckOptions& options) {
  std::map<Index, std::string> paths;
  for (const auto& [path, parameter] : named_parameters(module.value_or(Members{}))) {
    parameter.value();  // Makes it a variable, even if the function never reads it.
    paths[parameter.identity()] = path;
  }
  experiment.start();
  GradcheckReport report{{}, experiment.faults};
  if (!report.faults.empty()) return report;

  experiment.differentiate();
  for (std::size_t i = 0, unnamed = 0; i < experiment.variables.size(); ++i) {
    Experiment::Variable& variable = experiment.variables[i];
    if (!variable.value.defined()) continue;
    const bool is_unnamed = i >= inputs && !paths.contains(variable.identity);
    GradcheckReport::Row row{fmt::format("input {}", i), variable.value.shape()};
    if (i >= inputs) row.name = is_unnamed ? fmt::format("parameter {}", unnamed++) : paths.at(variable.identity);
    if (module && is_unnamed && variable.varies) {
      row.verdict = Verdict::not_visited;
    } else {
      judge(experiment, variable, options, row);
    }
    report.rows.push_back(row);
  }
  const auto unchecked = [](auto& row) {
    return row.verdict == Verdict::held_fixed || row.verdict == Verdict::no_effect;
  };
  if (std::all_of(report.rows.begin(), report.rows.end(), unchecked)) {
    report.faults.emplace_back(
        "no gradient was checked; an input of only zeros and ones counts as a mask, so use randn");
  }
  return report;
}

GradcheckReport check_first_order(const detail::ListFunction& function, const std::vector<Tensor>& inputs,
                                  const std::optional<Members>& module, const GradcheckOptions& options) {
  // Holding stopped values takes more time, and leaves the planner unchecked, so it is the second try.
  for (bool holds_stopped = false;; holds_stopped = true) {
    Experiment experiment(function, inputs, options, holds_stopped);
    if (!holds_stopped) experiment.try_unchanged(inputs);
    GradcheckReport report = report_of(experiment, inputs.size(), module, options);
    if (report || holds_stopped || !experiment.stops_gradients) return report;
  }
}

// The gradients of a random score of the function's outputs, by the inputs that vary. The score is curved, so that each
// rule is also differentiated by the gradient that it is given.
detail::ListFunction differentiated(detail::ListFunction function, std::uint64_t seed) {
  return [function = std::move(function), seed](std::vector<Tensor> inputs) {
    std::vector<std::size_t> places;
    std::vector<Tensor> varying;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!detail::is_variable(inputs[i])) continue;
      places.push_back(i);
      varying.push_back(inputs[i]);
    }
    require(!varying.empty(), "gradcheck: a higher order needs a float input to take the gradient by");
    const auto score = [&](const std::vector<Tensor>& values) {
      for (std::size_t k = 0; k < places.size(); ++k) inputs[places[k]] = values[k];
      Rng rng(seed);
      Tensor total = zeros({});
      for (const Tensor& y : function(inputs)) {
        if (y.defined()) total += sum(randn(y.shape(), rng) * (y + softplus(y)));
      }
      return total;
    };
    return grad(score, varying);
  };
}

}  // namespace

GradcheckReport detail::gradcheck(const ListFunction& function, const std::vector<Tensor>& inputs,
                                  const std::optional<Members>& module, const GradcheckOptions& options) {
  require(options.tolerance >= 0, "gradcheck: the tolerance must not be negative, but is {}", options.tolerance);
  require(options.order >= 1, "gradcheck: the order must be at least 1, but is {}", options.order);
  GradcheckReport report = check_first_order(function, inputs, module, options);
  ListFunction derivative = function;
  for (int order = 2; order <= options.order && report; ++order) {
    derivative = differentiated(derivative, options.seed + order);
    const GradcheckReport higher = check_first_order(derivative, inputs, module, options);
    // A parameter may well have no effect on a gradient, so only the verdicts of a comparison count.
    for (std::size_t i = 0; i < std::min(higher.rows.size(), report.rows.size()); ++i) {
      if (higher.rows[i].verdict != Verdict::wrong && higher.rows[i].verdict != Verdict::hidden_by_rounding) continue;
      report.rows[i] = higher.rows[i];
      report.rows[i].order = order;
    }
    if (!higher.rows.empty()) continue;
    for (const std::string& fault : higher.faults)
      report.faults.push_back(fmt::format("at order {}, {}", order, fault));
  }
  return report;
}

bool GradcheckReport::passed() const {
  return faults.empty() &&
         std::all_of(rows.begin(), rows.end(), [](const Row& row) { return row.verdict < Verdict::wrong; });
}

std::string to_string(const GradcheckReport& report) {
  Table table;
  for (const GradcheckReport::Row& row : report.rows)
    table.push_back({"", row.name, to_string(row.shape),
                     describe(row) + (row.order > 1 ? fmt::format(" (at order {})", row.order) : "")});
  std::string text = report.passed() ? "gradcheck passed" : "gradcheck FAILED";
  for (const std::string& fault : report.faults) text += "\n  " + fault;
  return table.empty() ? text : text + '\n' + format_table(table, "<<<<");
}

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) { return out << to_string(report); }

}  // namespace pairgrad
