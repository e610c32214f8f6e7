#include "pairgrad/framework/debug/gradcheck.hpp"

#include <cmath>
#include <limits>
#include <numeric>
#include <ostream>
#include <span>

#include "pairgrad/framework/debug/experiment.hpp"
#include "pairgrad/framework/debug/table.hpp"
#include "pairgrad/framework/ops/creation.hpp"

namespace pairgrad {
namespace {

using detail::Experiment;
using Verdict = GradcheckReport::Verdict;

double root_mean_square(std::span<const double> values) {
  if (values.empty()) return 0;
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   static_cast<double>(values.size()));
}

// The median magnitude, which neither zeros nor a few huge values decide.
double typical_size(std::vector<double> values) {
  std::erase_if(values, [](double value) { return !std::isnormal(value); });
  if (values.empty()) return 1;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::nth_element(values.begin(), middle, values.end(), [](double a, double b) { return std::abs(a) < std::abs(b); });
  return std::abs(*middle);
}

constexpr double unit_step = 1e-6;

// Compares one variable's gradient with finite differences, along a random direction within a run of its elements.
class Comparison {
 public:
  Comparison(Experiment& experiment, Experiment::Variable& variable, const GradcheckOptions& options)
      : experiment_(experiment), variable_(variable), options_(options), values_(variable.value.to_vector()) {
    step_ = unit_step * typical_size(values_);
  }

  // A kink, as in relu at zero, has no derivative to compare with, so the search steps aside from one and starts over.
  std::optional<GradcheckReport::Mismatch> find_mismatch() {
    const Override restored(variable_.value, variable_.value);
    for (int moves = 0;; ++moves) {
      const std::optional<Index> element = search();
      std::optional<GradcheckReport::Mismatch> mismatch;
      if (element) {
        const double numerical = slope(*element, *element + 1, step_, -step_).value / direction_[*element];
        mismatch = {unravel(*element, variable_.value.shape()), gradient_[*element], numerical};
      }
      if (!element || moves == 3 || !is_at_kink(*element)) {
        moved_ = moves > 0;
        return mismatch;
      }
      for (double& value : values_) value += 200 * step_ * experiment_.random_weight();
      variable_.value = tensor(values_, variable_.value.shape());
      experiment_.differentiate();
    }
  }

  // Whether the experiment's gradients are now those of another point.
  bool moved() const { return moved_; }

 private:
  struct Slope {
    double value;
    double rounding;
    bool is_resolved;  // False if the step is so short that rounding could pass any gradient
  };

  std::optional<Index> search() {
    const Index count = std::ssize(values_);
    gradient_ = variable_.gradient.defined() ? variable_.gradient.to_vector() : std::vector<double>(count);
    direction_.resize(count);
    // Two wrong elements could cancel along one direction, but hardly along two.
    for (int round = 0; round < (options_.exhaustive ? 1 : 2); ++round) {
      std::generate(direction_.begin(), direction_.end(), [&] { return experiment_.random_weight(); });
      for (Index first = 0, run = options_.exhaustive ? 1 : count; first < count; first += run) {
        if (const std::optional<Index> element = narrow_down(first, first + run)) return element;
      }
    }
    return std::nullopt;
  }

  std::optional<Index> narrow_down(Index first, Index end) {
    if (agrees(first, end)) return std::nullopt;
    if (end - first == 1) return first;
    const Index middle = std::midpoint(first, end);
    const std::optional<Index> element = narrow_down(first, middle);
    return element ? element : narrow_down(middle, end);
  }

  double allowance(Index first, Index end) const {
    return options_.tolerance * root_mean_square(std::span(gradient_).subspan(first, end - first));
  }

  // A sharp curve or a kink nearby needs a shorter step, and a sum that cancels a longer one.
  bool agrees(Index first, Index end) {
    const double analytic = std::inner_product(&gradient_[first], gradient_.data() + end, &direction_[first], 0.0);
    if (!std::isfinite(analytic)) return false;
    const std::array steps{step_, step_ / 16, step_ * 16, step_ * 256, unit_step};
    return std::any_of(steps.begin(), steps.end(), [&](double step) {
      const Slope numerical = slope(first, end, step, -step);
      return std::isfinite(numerical.value) && numerical.is_resolved &&
             std::abs(numerical.value - analytic) <= allowance(first, end) + numerical.rounding;
    });
  }

  bool is_at_kink(Index element) {
    const Slope above = slope(element, element + 1, step_, 0);
    const Slope below = slope(element, element + 1, 0, -step_);
    return std::abs(above.value - below.value) > allowance(element, element + 1) + above.rounding + below.rounding;
  }

  std::vector<double> outputs_at(Index first, Index end, double distance) {
    std::vector<double> values = values_;
    for (Index i = first; i < end; ++i) values[i] += distance * direction_[i];
    const Override moved(variable_.value, tensor(values, variable_.value.shape()));
    return experiment_.outputs();
  }

  Slope slope(Index first, Index end, double to, double from) {
    std::vector<double> high = outputs_at(first, end, to);
    const std::vector<double> low = outputs_at(first, end, from);
    const std::vector<double>& cotangent = experiment_.cotangent();
    require(high.size() == cotangent.size() && low.size() == cotangent.size(),
            "gradcheck: the size of the output changes with the values of the inputs");
    double rise = 0;
    double moved_squares = 0;
    double moved = 0;
    for (std::size_t i = 0; i < cotangent.size(); ++i) {
      const double change = high[i] - low[i];
      high[i] *= cotangent[i];
      rise += change * cotangent[i];
      moved_squares += change != 0 ? high[i] * high[i] : 0;
      moved += change != 0 ? 1 : 0;
    }
    // An output that is small by cancellation still has the rounding of the typical one.
    const double typical = root_mean_square(high);
    const double rounding = 16 * std::numeric_limits<double>::epsilon() *
                            std::sqrt(moved_squares + (moved + 1) * typical * typical) / (to - from);
    return {rise / (to - from), rounding, rounding <= 1e-3 * std::max(typical, std::abs(rise) / (to - from))};
  }

  Experiment& experiment_;
  Experiment::Variable& variable_;
  const GradcheckOptions& options_;
  std::vector<double> values_;
  std::vector<double> gradient_;
  std::vector<double> direction_;
  double step_;
  bool moved_ = false;
};

void judge(Experiment& experiment, Experiment::Variable& variable, const GradcheckOptions& options,
           GradcheckReport::Row& row) {
  if (!variable.varies) {
    row.verdict = Verdict::held_fixed;
    return;
  }
  Comparison comparison(experiment, variable, options);
  row.mismatch = comparison.find_mismatch();
  if (comparison.moved()) experiment.differentiate();
  if (row.mismatch) {
    row.verdict = Verdict::wrong;
  } else if (!variable.gradient.defined()) {
    row.verdict = variable.identity != 0 ? Verdict::unused : Verdict::no_effect;
  }
}

std::string describe(const GradcheckReport::Row& row) {
  if (row.mismatch) {
    return fmt::format("WRONG at {}: backward gives {:.8g}, the numerical derivative is {:.8g}{}", row.mismatch->index,
                       row.mismatch->analytic, row.mismatch->numerical,
                       row.mismatch->analytic == 0 ? "; is a record missing, or a stop_gradient in the way?" : "");
  }
  constexpr std::array texts{"ok",
                             "held fixed: a mask, an index or frozen",
                             "no effect on the output",
                             "WRONG",
                             "UNUSED: the output does not depend on it",
                             "MISSING FROM visit: used, but it would be neither trained nor saved"};
  return texts.at(static_cast<std::size_t>(row.verdict));
}

}  // namespace

GradcheckReport detail::gradcheck(const ListFunction& function, const std::vector<Tensor>& inputs,
                                  const std::optional<Members>& module, const GradcheckOptions& options) {
  require(options.tolerance >= 0, "gradcheck: the tolerance must not be negative, but is {}", options.tolerance);
  Experiment experiment(function, inputs, options);
  std::map<Index, std::string> paths;
  for (const Member& member : module.value_or(Members{})) {
    if (!member.parameter) continue;
    member.parameter->value();  // Makes it a variable, even if the function never reads it.
    paths.try_emplace(member.parameter->identity(), member.path);
  }
  experiment.start();
  GradcheckReport report{{}, experiment.faults};
  if (!report.faults.empty()) return report;

  experiment.differentiate();
  for (std::size_t i = 0, unnamed = 0; i < experiment.variables.size(); ++i) {
    Experiment::Variable& variable = experiment.variables[i];
    if (!variable.value.defined()) continue;
    const bool is_unnamed = i >= inputs.size() && !paths.contains(variable.identity);
    GradcheckReport::Row row{fmt::format("input {}", i), variable.value.shape()};
    if (i >= inputs.size())
      row.name = is_unnamed ? fmt::format("parameter {}", unnamed++) : paths.at(variable.identity);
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

bool GradcheckReport::passed() const {
  return faults.empty() &&
         std::all_of(rows.begin(), rows.end(), [](const Row& row) { return row.verdict < Verdict::wrong; });
}

std::string to_string(const GradcheckReport& report) {
  Table table;
  for (const GradcheckReport::Row& row : report.rows)
    table.push_back({"", row.name, to_string(row.shape), describe(row)});
  std::string text = report.passed() ? "gradcheck passed" : "gradcheck FAILED";
  for (const std::string& fault : report.faults) text += "\n  " + fault;
  return table.empty() ? text : text + '\n' + format_table(table, "<<<<");
}

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) { return out << to_string(report); }

}  // namespace pairgrad
