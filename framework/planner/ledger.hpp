#pragma once

#include <deque>
#include <unordered_map>

#include "../autodiff/tensor.hpp"

namespace pairgrad::planner {

/// The waiting operations' claim on one tensor. Each that reads the tensor has a copy of the pointer to it, and so has
/// the one that will compute it. Once the tensor is ready, its bytes count in the ledger until the last copy goes.
class Claim {
 public:
  Claim(std::shared_ptr<std::atomic<Index>> total, const Tensor& x)
      : total_(std::move(total)), value_(x.shared_value()) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { *total_ -= bytes_; }

  /// The tensor is ready.
  void charge(Index bytes) { *total_ += bytes_ = bytes; }

 private:
  friend class Ledger;
  std::shared_ptr<std::atomic<Index>> total_;
  std::weak_ptr<Value> value_;
  std::atomic<Index> bytes_ = 0;
};

/// What the waiting operations of one thread keep alive. A result that is never read, such as one of a list of losses,
/// would hold its inputs for ever, so beyond a limit the oldest are computed.
class Ledger {
 public:
  static Ledger& of_thread();

  /// The claim on `x`, made now if there is none. A new one on a ready tensor is charged `bytes`.
  std::shared_ptr<Claim> claim(const Tensor& x, Index bytes);
  bool is_over_limit();
  /// The oldest waiting result that no waiting operation reads, and that `suits`. Undefined if there is none.
  Tensor oldest_end(bool (*suits)(const Tensor& x));

 private:
  std::shared_ptr<std::atomic<Index>> total_ = std::make_shared<std::atomic<Index>>(0);
  std::unordered_map<const Value*, std::weak_ptr<Claim>> claims_;
  std::deque<std::weak_ptr<Claim>> results_;  // Of the deferred operations, in the order of their calls
  std::weak_ptr<Claim> largest_;
  std::size_t tidy_at_ = 0;  // Claims that have ended are removed whenever the number has doubled.
};

}  // namespace pairgrad::planner
