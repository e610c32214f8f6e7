#pragma once

#include "../framework/nn/parameter.hpp"
#include "../framework/nn/rng.hpp"

namespace pairgrad {

/// AlphaFold's ways to start a weight matrix.
enum class Init {
  linear,  ///< A normal truncated at two deviations, rescaled to variance 1 / in
  relu,    ///< The same with variance 2 / in
  glorot,  ///< Uniform with variance 2 / (in + out)
  zero,
};

/// New float32 weights [in..., out...].
Parameter initial_weights(const Shape& in, const Shape& out, Init init, Rng& rng);

/// How a module's last layer and its gates start: at zero, so that the module first adds nothing, unless that is off.
constexpr Init final_init(bool zero_init, Init otherwise = Init::linear) { return zero_init ? Init::zero : otherwise; }

/// `size`. Throws, naming the module and the option, unless it is positive.
Index positive(std::string_view module, std::string_view option, Index size);

}  // namespace pairgrad
