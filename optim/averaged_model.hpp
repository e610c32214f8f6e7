#pragma once

#include "../framework/nn/module.hpp"
#include "../framework/ops/creation.hpp"

namespace pairgrad {

namespace detail {
void require_decay(std::string_view name, double decay);
/// Takes the model into an average that has seen `count` of them. The first is copied, and so are constants.
void update_average(const MutableMembers& average, const Members& model, double decay, Index count);
}  // namespace detail

struct AverageOptions {
  double decay = 0.999;  ///< How much of the average each update keeps
};

/// An exponential moving average of a model's weights, as PyTorch's AveragedModel with get_ema_multi_avg_fn. It is a
/// module itself, so `save_weights` and `load_weights` resume it. `train` keeps its own, if given an `ema_decay`.
template <Module M>
class AveragedModel {
 public:
  M module;  ///< A clone of the model, which holds the average

  explicit AveragedModel(const M& model, const AverageOptions& options = {}) : module(clone(model)), options_(options) {
    detail::require_decay("AveragedModel: decay", options.decay);
  }

  /// Call it after each step.
  void update_parameters(const M& model) {
    detail::update_average(module, model, options_.decay, n_averaged());
    n_averaged_ = tensor(n_averaged() + 1);
  }
  Index n_averaged() const { return static_cast<Index>(n_averaged_.item()); }

  void visit(Visitor& v) {
    v("module", module);
    v("n_averaged", n_averaged_);
  }

 private:
  AverageOptions options_;
  Tensor n_averaged_ = tensor(Index{0});
};

}  // namespace pairgrad
