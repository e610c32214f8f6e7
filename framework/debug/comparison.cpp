// Tells a wrong gradient from rounding and from kinks, and finds the element at fault.
#include <cmath>
#include <limits>
#include <numeric>

#include "../ops/creation.hpp"
#include "experiment.hpp"

namespace pairgrad::detail {
namespace {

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
constexpr double epsilon = std::numeric_limits<double>::epsilon();

// Works along a random direction within a run of the variable's elements.
class Comparison {
 public:
  Comparison(Experiment& experiment, Experiment::Variable& variable, const GradcheckOptions& options)
      : experiment_(experiment), variable_(variable), options_(options), values_(variable.value.to_vector()) {
    step_ = unit_step * typical_size(values_);
  }

  // A kink, as in relu at zero, has no derivative to compare with, so the search steps aside from one and starts over.
  // Returns whether the experiment's gradients are now those of another point.
  bool judge(GradcheckReport::Row& row) {
    const Override restored(variable_.value, variable_.value);
    for (int moves = 0;; ++moves) {
      const std::optional<Index> element = search();
      if (!element) return moves > 0;
      if (moves == 3 || !is_at_kink(*element)) {
        const std::optional<double> numerical = trusted_derivative(*element);
        row.verdict = numerical ? Verdict::wrong : Verdict::hidden_by_rounding;
        if (numerical) row.mismatch = {unravel(*element, variable_.value.shape()), gradient_[*element], *numerical};
        return moves > 0;
      }
      for (double& value : values_) value += 200 * step_ * experiment_.random_weight();
      variable_.value = tensor(values_, variable_.value.shape());
      experiment_.differentiate();
    }
  }

 private:
  struct Slope {
    double value;
    double analytic;  // Over the same step, as it was rounded
    double rounding;
    bool is_resolved;  // False if rounding could pass a wrong gradient

    double error() const { return std::abs(value - analytic); }
  };

  // A sharp curve or a kink nearby needs a shorter step, and a sum that cancels a longer one. The ratios are not powers
  // of two, with which rounding would repeat itself.
  std::vector<double> steps(Index first, Index end) const {
    std::vector<double> all{step_, step_ / 17, step_ * 17, step_ * 291, step_ * 4999, unit_step / 3, unit_step * 53};
    const double own = 101 * unit_step * std::abs(values_[first]);
    if (end - first == 1 && own > 0 && own < step_ / 17) all.push_back(own);
    return all;
  }

  std::optional<Index> search() {
    const Index count = std::ssize(values_);
    gradient_ = variable_.gradient.defined() ? variable_.gradient.to_vector() : std::vector<double>(count);
    direction_.resize(count);
    const auto is_finite = [](double value) { return std::isfinite(value); };
    if (const Index odd = std::find_if_not(gradient_.begin(), gradient_.end(), is_finite) - gradient_.begin();
        odd < count) {
      direction_[odd] = 1;
      return odd;
    }
    gradient_size_ = root_mean_square(gradient_);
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

  bool agrees(Index first, Index end) {
    for (const double step : steps(first, end)) {
      const Slope numerical = slope(first, end, step, -step);
      if (numerical.is_resolved && numerical.error() <= allowance(first, end) + numerical.rounding) return true;
    }
    return false;
  }

  // The derivative for an element that does not agree, if two steps find the same difference. Rounding would not.
  std::optional<double> trusted_derivative(Index element) {
    const double swallowed = 4 * epsilon * experiment_.largest_result();
    std::vector<Slope> differing;
    for (const double step : steps(element, element + 1)) {
      const Slope next = slope(element, element + 1, step, -step);
      if (!std::isfinite(gradient_[element])) return next.value / direction_[element];
      if (!(next.error() > next.rounding) ||
          (next.value == 0 && step * std::min(1.0, std::abs(next.analytic)) < swallowed))
        continue;
      for (const Slope& earlier : differing) {
        if (std::abs(earlier.value - next.value) < 0.02 * next.error()) return earlier.value / direction_[element];
      }
      differing.push_back(next);
    }
    return std::nullopt;
  }

  bool is_at_kink(Index element) {
    const Slope above = slope(element, element + 1, step_, 0);
    const Slope below = slope(element, element + 1, 0, -step_);
    return std::abs(above.value - below.value) > allowance(element, element + 1) + above.rounding + below.rounding;
  }

  double moved_value(Index i, double distance) const { return values_[i] + distance * direction_[i]; }

  std::vector<double> outputs_at(Index first, Index end, double distance) {
    std::vector<double> values = values_;
    for (Index i = first; i < end; ++i) values[i] = moved_value(i, distance);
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
    double analytic = 0;
    for (Index i = first; i < end; ++i) {
      if (std::isfinite(values_[i])) analytic += gradient_[i] * (moved_value(i, to) - moved_value(i, from));
    }
    // An output that is small by cancellation still has the rounding of the typical one.
    const double typical = root_mean_square(high);
    const double rounding = 16 * epsilon * std::sqrt(moved_squares + (moved + 1) * typical * typical) / (to - from);
    // A gradient that is zero, but for its own rounding, gives no scale to measure by.
    const double per_input = std::min(1.0, unit_step / step_);
    const bool is_zero = gradient_size_ <= 1e-13 * typical * std::sqrt(cotangent.size()) * per_input;
    const double scale = is_zero ? root_mean_square(cotangent) * per_input : gradient_size_;
    const bool is_a_step = std::abs(to - from) > 1e3 * epsilon * step_ / unit_step;
    return {rise / (to - from), analytic / (to - from), rounding, is_a_step && rounding <= 1e-3 * scale};
  }

  Experiment& experiment_;
  Experiment::Variable& variable_;
  const GradcheckOptions& options_;
  std::vector<double> values_;
  std::vector<double> gradient_;
  std::vector<double> direction_;
  double step_;
  double gradient_size_ = 0;
};

}  // namespace

void compare_with_differences(Experiment& experiment, Experiment::Variable& variable, const GradcheckOptions& options,
                              GradcheckReport::Row& row) {
  if (Comparison(experiment, variable, options).judge(row)) experiment.differentiate();
}

}  // namespace pairgrad::detail
