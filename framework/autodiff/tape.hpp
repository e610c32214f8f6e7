#pragma once

#include <map>

#include "context.hpp"

namespace pairgrad {

/// All that a tape knows of a parameter. `Parameter` adds the value.
class Trainable {
 public:
  bool defined() const { return identity_ != 0; }
  const Shape& shape() const { return present().shape_; }
  DType dtype() const { return present().dtype_; }
  /// The same for all copies, and for no other parameter.
  Identity identity() const { return present().identity_; }

 protected:
  Trainable() = default;
  Trainable(const Shape& shape, DType dtype) : identity_(new_identity()), shape_(shape), dtype_(dtype) {}
  const Trainable& present() const {
    require(defined(), "an absent (default-constructed) parameter was used");
    return *this;
  }

 private:
  Identity identity_ = 0;
  Shape shape_;
  DType dtype_ = DType::float32;
};

/// What `Tape::backward` returns.
class Gradients {
 public:
  /// The gradient of a parameter or a watched tensor, in its shape. It is zero if the loss does not depend on it.
  Tensor operator[](const Trainable& parameter) const;
  Tensor operator[](const Tensor& watched) const;
  /// Whether the loss depends on it.
  bool contains(const Trainable& parameter) const { return by_parameter_.contains(parameter.identity()); }
  bool contains(const Tensor& watched) const;
  /// Whether the loss also depends on it by a path that the tape did not see. Reading its gradient then throws.
  bool missed(const Trainable& parameter) const { return missed_.contains(parameter.identity()); }
  /// How that came about and what to do, as the end of a sentence about the parameter.
  std::string_view advice() const;
  /// Sets a parameter's gradient by hand.
  void set(const Trainable& parameter, const Tensor& gradient);
  /// Adds `weight` times the loss and the parameters' gradients of another pass.
  void add(const Gradients& other, double weight = 1);

  /// The value of the loss, or 0 if `backward` started from a tensor of several elements.
  double loss() const { return loss_; }
  /// Every parameter's gradient, by the parameter's identity.
  const std::map<Identity, Tensor>& by_parameter() const { return by_parameter_; }

 private:
  friend class Tape;
  Tensor returned(const Tensor& gradient, const Shape& shape, DType dtype) const;

  double loss_ = 0;
  std::map<Identity, Tensor> by_parameter_;
  std::map<Place, Tensor> by_watched_;
  Leaves depends_on_, missed_;  // The loss's
};

/// Records the operations of this thread, from its construction until `backward` or the end of its scope.
class Tape {
 public:
  Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  /// Tracks a tensor that has not been used yet, so that `backward` gives its gradient. Parameters need no watching.
  Tensor watch(Tensor& x) { return x = watch(std::as_const(x)); }
  [[nodiscard]] Tensor watch(const Tensor& x);

  /// Ends the recording and returns the gradients of a scalar `loss`, or of `sum(loss * cotangent)`.
  Gradients backward(Tensor loss, const Tensor& cotangent = {});

  /// What has been recorded so far.
  const Recording& recording() const { return *recording_; }

 private:
  Tensor watch_input(const Tensor& x);
  Tensor watch_tracked(const Tensor& x);

  std::shared_ptr<Recording> recording_;
  std::map<Place, Index> watched_;  // The slot in which each one's gradient ends up
};

}  // namespace pairgrad
