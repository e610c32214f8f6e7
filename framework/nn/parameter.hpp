#pragma once

#include "../autodiff/tape.hpp"

namespace pairgrad {

/// A trainable tensor. It is a handle: copies share one value, so copying a module ties its weights.
/// One thread may read it while another assigns to it.
class Parameter : public Trainable {
 public:
  /// An absent parameter, such as a bias that was turned off. It converts to an undefined tensor.
  Parameter() = default;
  /// `initial` is a float tensor.
  explicit Parameter(const Tensor& initial);

  /// Puts a tensor in a parameter's place: `value()` is that very tensor, so gradients of any order reach it, and not
  /// the parameter. This makes a module a function of its weights.
  static Parameter standing_for(const Tensor& tensor);

  /// The current value, which the open tape tracks unless the parameter is frozen.
  Tensor value() const;
  operator Tensor() const { return value(); }
  template <class Position>
  const Tensor operator[](const Position& position) const {  // NOLINT(readability-const-return-type): as Tensor's
    return value()[position];
  }
  /// Replaces the value with one of the same shape and type.
  void assign(const Tensor& value) const;

  /// A frozen parameter is a constant to tapes and optimizers.
  bool frozen() const { return state().frozen; }
  void set_frozen(bool frozen) const;

  // For the authors of optimizers.

  /// Lets a kernel replace the value's array with a dense one of the same shape and type, while readers wait. The
  /// array `is_writable` unless the value `is_held`.
  void modify(const std::function<void(kernels::Array&)>& change) const;
  /// Whether a tensor elsewhere shares the value's memory.
  bool is_held() const;
  /// When it was last assigned, modified, frozen or unfrozen.
  Moment changed() const { return state().changed; }

 private:
  struct State {
    Origin origin;  // Of each of its values
    std::atomic<Moment> changed = 0;
    std::atomic<bool> frozen = false;
    std::mutex mutex{};
    Tensor value{};
    bool stands_in = false;
  };

  State& state() const {
    present();
    return *state_;
  }

  std::shared_ptr<State> state_;
};

}  // namespace pairgrad
