#include "trial.hpp"

#include <cmath>
#include <regex>

#include "../autodiff/context.hpp"
#include "../ops.hpp"

namespace pairgrad::detail {
namespace {

using planner::Labels;

// The size of the values at each position along the axis on trial. They begin moderate and end extreme, so that a
// threshold or a clip is met too. After them comes a NaN.
constexpr std::array magnitudes{0.4, -0.9, 1.3, 0.2, -0.02, 3e-4, 0.0, 7.0, -40.0, 300.0, -2e4, 1e12};
constexpr Index moderate = 4;

// A trial is no part of the program: nothing records, defers or observes it.
Context apart() { return {.scheduler = nullptr, .least_float = context().least_float}; }

// By the largest value, so that cancellation in one element raises no false alarm.
bool agree(const Tensor& a, const Tensor& b) {
  const std::vector<double> first = a.to_vector();
  const std::vector<double> second = b.to_vector();
  double largest = 0.1;
  for (const double value : first) largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
  return std::equal(first.begin(), first.end(), second.begin(), second.end(), [&](double x, double y) {
    return x == y || std::abs(x - y) <= 1e-4 * largest || (std::isnan(x) && std::isnan(y));
  });
}

}  // namespace

Trial::Trial(const Operation& operation, std::span<const Tensor> inputs) : operation_(operation) {
  const std::string& axes = operation.tiling.axes;
  static const std::regex equation(R"((\.\.\.)?[a-zA-Z]*(,(\.\.\.)?[a-zA-Z]*)*->(\.\.\.)?[a-zA-Z]*)");
  require(axes == element_wise || std::regex_match(axes, equation),
          R"({}: its axes "{}" must be letters, each term perhaps after "...", as in "...C,C->...C")", operation.name,
          axes);
  const Labels labels(operation, inputs);
  labels_ = labels.inputs;
  labels_.push_back(labels.result);
  for (const Tensor& x : inputs) {
    is_given_.push_back(x.defined());
    forms_.push_back(x.defined() ? kernels::Array{nullptr, x.shape(), {}, x.dtype()} : kernels::Array{});
  }
  is_given_.push_back(true);
  forms_.push_back({nullptr, operation.shape, {}, operation.dtype});
  for (std::size_t i = 0; i < labels_.size(); ++i) {
    const Shape& shape = forms_[i].shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const char label = labels_[i][axis];
      if (label == Labels::whole) continue;
      const bool is_new_in_result = i == inputs.size() && !sizes_.contains(label);
      require(!is_new_in_result && sizes_.try_emplace(label, shape[axis]).first->second == shape[axis] &&
                  std::count(labels_[i].begin(), labels_[i].end(), label) == 1,
              R"({}: axis {} of {} does not fit its axes "{}"; an axis that must stay whole has a capital letter)",
              operation.name, axis, shape, axes);
    }
  }
}

// Inputs, and then a gradient for the result. Of the axes that may be cut, one has `count` positions and the others
// one.
std::vector<Tensor> Trial::made_up(char label, Index count) const {
  std::vector<Tensor> tensors(forms_.size());
  for (std::size_t i = 0; i < forms_.size(); ++i) {
    if (!is_given_[i]) continue;
    Shape shape = forms_[i].shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (labels_[i][axis] != Labels::whole) shape[axis] = labels_[i][axis] == label ? count : 1;
    }
    const std::size_t axis = labels_[i].find(label);
    const Index inner = axis == std::string::npos ? 0 : shape.from(static_cast<int>(axis) + 1).elements();
    // Integers are 0, which is a valid index, and bools are true, which masks nothing.
    std::vector<double> values(shape.elements(), forms_[i].dtype == DType::boolean ? 1 : 0);
    for (Index k = 0; k < std::ssize(values) && is_float(forms_[i].dtype); ++k) {
      const double irregular = 0.5 + std::fmod(0.618 * static_cast<double>(k + 1) + 0.37 * static_cast<double>(i), 1);
      values[k] = irregular * (inner == 0                                    ? 1
                               : k / inner % count == std::ssize(magnitudes) ? NAN
                                                                             : magnitudes[k / inner % count]);
    }
    tensors[i] = kernels::cast(tensor(values, shape), forms_[i].dtype);
  }
  return tensors;
}

// Each input's gradient, if asked for, and then the result, for the tile from `first` to `end` along `label`.
std::vector<Tensor> Trial::outcomes(std::span<const Tensor> tensors, char label, Index first, Index end,
                                    bool with_rule) const {
  std::vector<Tensor> parts(tensors.begin(), tensors.end());
  std::vector<GradientSum> sums(parts.size());
  std::vector<Index> slots(parts.size() - 1, untracked);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (const std::size_t axis = labels_[i].find(label); axis != std::string::npos)
      parts[i] = slice(parts[i], axis, first, end);
    if (i == slots.size() || !is_given_[i] || !is_float(parts[i].dtype())) continue;
    sums[i] = {parts[i].shape(), parts[i].dtype()};
    slots[i] = static_cast<Index>(i);
  }
  Call call{std::span(parts).first(slots.size()), parts.back().shape()};
  sums.back().total = call.result = run_forward(operation_, call);
  if (with_rule && is_float(operation_.dtype) && (operation_.rule || operation_.fused)) {
    InputGradients inputs(operation_.name, sums, slots);
    run_backward(operation_.rule, operation_.fused, parts.back(), call, inputs);
  }
  std::vector<Tensor> totals;
  totals.reserve(sums.size());
  for (const GradientSum& sum : sums) totals.push_back(sum.total.defined() ? sum.total : zeros(sum.shape, sum.dtype));
  return totals;
}

bool Trial::check_cuts(bool with_rule) const {
  const Override scopes(context(), apart());
  for (const auto& [label, size] : sizes_) {
    const std::vector<Tensor> tensors = made_up(label, magnitudes.size() + 1);
    std::vector<Tensor> all, with_nan, some, first_half, second_half;
    try {
      all = outcomes(tensors, label, 0, magnitudes.size(), with_rule);
      with_nan = outcomes(tensors, label, 0, magnitudes.size() + 1, with_rule);
      some = outcomes(tensors, label, 0, moderate, with_rule);
      first_half = outcomes(tensors, label, 0, 1, with_rule);
      second_half = outcomes(tensors, label, 1, moderate, with_rule);
    } catch (const std::exception&) {
      return false;
    }
    // The planner joins the tiles of a tensor that has the axis, and adds up those of one that lacks it.
    for (std::size_t i = with_rule ? 0 : all.size() - 1; i < all.size(); ++i) {
      const std::size_t axis = labels_[i].find(label);
      const bool is_right = axis == std::string::npos
                                ? agree(some[i], first_half[i] + second_half[i])
                                : agree(some[i], concatenate({first_half[i], second_half[i]}, axis)) &&
                                      agree(some[i], slice(all[i], axis, 0, moderate)) &&
                                      agree(some[i], slice(with_nan[i], axis, 0, moderate));
      require(is_right,
              "{}: it is declared fit for tiles, but its {} for one position depends on the others; use record, or in "
              "tiling.axes give a capital letter to each axis that it mixes",
              operation_.name, i + 1 == all.size() ? "result" : "gradient");
    }
  }
  return true;
}

std::function<std::vector<double>()> Trial::sampler() const {
  const auto longest =
      std::max_element(sizes_.begin(), sizes_.end(), [](auto& a, auto& b) { return a.second < b.second; });
  const std::vector<Tensor> tensors =
      longest == sizes_.end() ? made_up(0, 1) : made_up(longest->first, magnitudes.size());
  return [tensors, forward = operation_.forward] {
    const Override scopes(context(), apart());
    Call call{std::span(tensors).first(tensors.size() - 1), tensors.back().shape()};
    return forward(call).to_vector();
  };
}

std::string Trial::signature() const {
  std::string text = operation_.name;
  for (std::size_t i = 0; i < labels_.size(); ++i)
    text += (is_given_[i] ? ',' : ';') + labels_[i] + to_string(forms_[i].dtype);
  return text;
}

}  // namespace pairgrad::detail
