#pragma once

#include <cstdint>
#include <memory>

namespace pairgrad {

/// A reading of a clock that all threads share. Each reading is later than the last, so it tells what came first.
using Moment = std::int64_t;
Moment now();

/// A number that names one thing, such as a parameter or a tape. Each new one is larger than the last, and none is 0.
using Identity = std::int64_t;
Identity new_identity();

/// An immutable set, whose copies and unions share their memory. Uniting two sets costs time only for the parts that
/// they do not share, so a deep model can add its parameters one by one without copying those before.
class IdentitySet {
 public:
  IdentitySet() = default;
  explicit IdentitySet(Identity member);

  bool empty() const { return root_ == nullptr; }
  bool contains(Identity member) const;
  IdentitySet& operator|=(const IdentitySet& other);
  IdentitySet& operator-=(const IdentitySet& other);

  struct Node;

 private:
  std::shared_ptr<const Node> root_;
};

}  // namespace pairgrad
