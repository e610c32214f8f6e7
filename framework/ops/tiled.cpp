#include "tiled.hpp"

#include <map>

#include "../autodiff/operation.hpp"
#include "shapes.hpp"

namespace pairgrad {
namespace {

// Follows the axis of the rows through the operations that are called while it lives.
class RowWatcher final : Observer {
 public:
  RowWatcher(const std::vector<Tensor>& inputs, Index rows) : rows_(rows) {
    for (const Tensor& x : inputs) {
      if (x.defined() && rows > 1) found_[x.shared_value()] = {0, ""};
    }
  }

  void check(const Tensor& result) const {
    const auto entry = found_.find(result.shared_value());
    const Rows rows = entry == found_.end() ? Rows{0, ""} : entry->second;
    require(rows.mixed_by.empty(), "tiled: the function must treat each row alone, but its {} mixes rows",
            rows.mixed_by);
    require(result.rank() > 0 && result.shape()[0] == rows_ && rows.axis == 0,
            "tiled: the function got {} rows but returned shape {}; it must return one row for each, on the first axis",
            rows_, result.shape());
  }

 private:
  struct Rows {
    std::size_t axis;
    std::string mixed_by;
  };

  void called(const Operation& operation, std::span<const Tensor> inputs, const Tensor& result) override {
    const std::lock_guard lock(mutex_);
    const Labels labels(operation, inputs);
    std::optional<Rows> passed;
    for (std::size_t i = 0; i < inputs.size() && result.defined() && (!passed || passed->mixed_by.empty()); ++i) {
      const auto entry = inputs[i].defined() ? found_.find(inputs[i].shared_value()) : found_.end();
      if (entry == found_.end()) continue;
      Rows rows = entry->second;
      if (rows.mixed_by.empty() && operation.axes.empty()) {  // A user's operation is taken to leave them in place.
        if (!holds_rows(result, rows.axis)) continue;
      } else if (rows.mixed_by.empty()) {
        const char label = labels.inputs[i][rows.axis];
        rows.axis = label == Labels::whole ? std::string::npos : labels.result.find(label);
        if (!holds_rows(result, rows.axis) || (passed && passed->axis != rows.axis)) rows.mixed_by = operation.name;
      }
      passed = rows;
    }
    if (passed) found_[result.shared_value()] = *passed;
  }

  bool holds_rows(const Tensor& x, std::size_t axis) const {
    return axis < static_cast<std::size_t>(x.rank()) && x.shape()[static_cast<int>(axis)] % rows_ == 0;
  }

  Index rows_;
  std::mutex mutex_;
  std::map<std::weak_ptr<Value>, Rows, std::owner_less<>> found_;
};

Shape leading_axes(const std::vector<Tensor>& inputs, int kept_axes) {
  const Shape& first = inputs[0].shape();
  require(first.rank() >= kept_axes, "tiled: shape {} has no {} last axes to keep whole", first, kept_axes);
  const Shape leading = first.before(first.rank() - kept_axes);
  for (const Tensor& x : inputs) {
    if (!x.defined()) continue;
    require(x.rank() == first.rank() && x.shape().before(leading.rank()) == leading,
            "tiled: inputs {} and {} must have the same rank and leading axes {}; a mask needs unsqueeze(mask, -1)",
            first, x.shape(), leading);
  }
  return leading;
}

}  // namespace

std::vector<Tensor> detail::tiled(const ListFunction& function, std::vector<Tensor> inputs, int kept_axes) {
  const Shape leading = leading_axes(inputs, kept_axes);
  for (Tensor& x : inputs) {
    if (x.defined()) x = reshape(x, Shape{leading.elements()} + x.shape().from(leading.rank()));
  }
  std::vector<Tensor> results;
  {
    RowWatcher watcher(inputs, leading.elements());
    results = function(inputs);
    for (const Tensor& result : results) watcher.check(result);
  }
  for (Tensor& result : results) result = reshape(result, leading + result.shape().from(1));
  return results;
}

}  // namespace pairgrad
