#include "update.hpp"

#include "../framework/ops.hpp"

namespace pairgrad {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

bool is_finite(const Tensor& x) { return sum(compute(x) * 0).item() == 0; }

}  // namespace

double Optimizer::Update::measure() {
  gradient_ = kernels::contiguous(gradient_);
  const double squares = kernels::sum_of_squares(gradient_);
  norm_ = std::sqrt(squares);
  return squares;
}

void Optimizer::Update::refuse_gradient(double loss) const {
  if (is_finite(gradient_)) {
    optimizer_.refuse(fmt::format("the gradient of {} is finite, but its square overflows float64", trained_.path),
                      "scale the loss down");
  }
  optimizer_.refuse(fmt::format("{}the gradient of {} is not finite",
                                std::isfinite(loss) ? "" : "the loss is not finite, and ", trained_.path));
}

bool Optimizer::Update::fits_in_place() const {
  const std::vector<Tensor>& moments = trained_.slot.moments;
  const auto is_own = [](const Tensor& x) { return x.shared_value().use_count() == 1 && kernels::is_writable(x); };
  return descent_ && trained_.updated_at == trained_.parameter.changed() &&
         kernels::stays_finite(*descent_, moments.size() == 2, std::max(trained_.largest, norm_ * descent_->scale)) &&
         !trained_.parameter.is_held() && std::all_of(moments.begin(), moments.end(), is_own);
}

// The tensors give up their memory, so that the kernel writes over it if they were its only holders.
void Optimizer::Update::descend(kernels::Array& value, std::vector<Tensor>& moments) {
  std::array<kernels::Array*, 3> state{&value};
  for (std::size_t i = 0; i < moments.size(); ++i) {
    moments[i] = std::move(moments[i]).release();
    state[i + 1] = &moments[i].value().array;
  }
  largest_ = kernels::descend(*descent_, gradient_, state);
}

void Optimizer::Update::prepare(double rate, double scale) {
  const Index updates = trained_.slot.updates + 1;
  descent_ = optimizer_.descent(updates, rate);
  if (descent_) descent_->scale = scale;
  if (fits_in_place()) return;

  const auto is_finite_from = [&](const Tensor& value) {
    Slot& next = next_.emplace(Slot{value, trained_.slot.moments, updates});
    if (!descent_) {
      optimizer_.update(next, scale < 1 ? gradient_ * scale : gradient_, rate);
      return is_finite(next.value) && std::all_of(next.moments.begin(), next.moments.end(), is_finite);
    }
    kernels::Array array = value;
    descend(array, next.moments);
    next.value = array;
    return largest_ < infinity;
  };
  const Tensor old = trained_.parameter;
  if (is_finite_from(old)) return;
  // An infinity that is there already, as in a bias that masks, stays as it is.
  const Tensor pinned = abs(old) == infinity;
  if (!is_finite_from(where(pinned, 0, old))) refuse_result();
  next_->value = compute(where(pinned, old, next_->value));
  largest_ = infinity;
}

// The gradient is finite, so FiniteCheck would find nothing.
void Optimizer::Update::refuse_result() const {
  const std::string what = fmt::format("the update of {} is not finite", trained_.path);
  if (any(isnan(trained_.parameter)).item() != 0)
    optimizer_.refuse(what + ", as it holds a NaN", "give it other values");
  for (std::size_t i = 0; i < next_->moments.size(); ++i) {
    if (is_finite(next_->moments[i])) continue;
    optimizer_.refuse(fmt::format("{}, as its running {} overflows {} at a gradient of norm {:.3g}", what,
                                  optimizer_.recipe_.moments[i], gradient_.dtype(), norm_),
                      "set max_gradient_norm, or scale the loss down");
  }
  optimizer_.refuse(what + ", though its gradient is", "check the learning rate and the other options");
}

void Optimizer::Update::apply() {
  const Parameter& parameter = trained_.parameter;
  if (next_) {
    parameter.assign(next_->value);
    trained_.slot.moments = std::move(next_->moments);
  } else {
    parameter.modify([&](kernels::Array& value) { descend(value, trained_.slot.moments); });
  }
  ++trained_.slot.updates;
  trained_.largest = largest_;
  trained_.updated_at = parameter.changed();
}

}  // namespace pairgrad
