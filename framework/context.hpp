#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "pairgrad/framework/tensor.hpp"

// What the open scopes tell the operations that run inside them. Programs use the scopes, not this header.
namespace pairgrad {

class Recording;
class Rng;

/// How `tiled` cuts its work.
struct Tiling {
  Index rows = 0;                            ///< Rows in a tile; 0 chooses them to suit the cache
  Index lean_above_bytes = Index{16} << 20;  ///< The size of the first input above which `lean` recomputes
};

/// What `tiled` calls, with its tensors in lists.
using TileFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// Is told of each operation while it lives, from whichever thread runs the operation.
class Observer {
 public:
  Observer();
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer();

  /// The calling thread starts on a piece of work.
  virtual void resumed() {}
  /// An operation has made `result`, or, going backward, a gradient. `result` may be undefined.
  virtual void finished(std::string_view operation, bool backward, const Tensor& result) = 0;

  /// Tell every observer.
  static void tell_resumed();
  static void tell_finished(std::string_view operation, bool backward, const Tensor& result = {});

 private:
  Observer* outer_;
};

/// How gradcheck reaches into a function. While one is set, products and casts work in float64.
class Probe {
 public:
  virtual ~Probe() = default;
  /// The value to use in place of a parameter's own.
  virtual Tensor substitute(Index identity, const Tensor& value, bool frozen) = 0;
  virtual void before_draw(Rng& rng, Moment created) = 0;
  virtual void before_tiling(const TileFunction& function, const std::vector<Tensor>& rows) = 0;
};

/// Costly results that a `lean` function keeps from its first run for its second.
struct Memo {
  std::deque<kernels::Array> arrays;
  bool replaying = false;
};

/// One per thread. `tiled` hands a copy to the threads that help it.
struct Context {
  std::shared_ptr<Recording> recording;
  Moment isolated_at = 0;  ///< When the enclosing `tiled` or `recompute` began
  Moment replay_of = 0;    ///< When the forward pass that is being recomputed ran
  Tiling tiling;
  bool in_tile = false;
  bool in_large_tiling = false;
  bool in_later_tile = false;
  Memo* memo = nullptr;
  Observer* observer = nullptr;
  Probe* probe = nullptr;
};

Context& context();

/// Gives a variable another value until the end of the scope.
template <class T>
class Override {
 public:
  Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

}  // namespace pairgrad
