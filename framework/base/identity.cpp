#include "identity.hpp"

#include <atomic>
#include <bit>

namespace pairgrad {

Moment now() {
  static std::atomic<Moment> clock = 0;
  return ++clock;
}

Identity new_identity() {
  static std::atomic<Identity> last = 0;
  return ++last;
}

// The set is a Patricia tree: a binary tree over ranges of numbers, in which every inner node has both children.
struct IdentitySet::Node {
  Identity first;                             // It covers `count` numbers from here on,
  Identity count;                             // which is a power of two, and 64 in a leaf.
  std::uint64_t bits = 0;                     // In a leaf, which of them are members
  std::shared_ptr<const Node> low{}, high{};  // In an inner node, what lies in each half

  bool is_leaf() const { return count == 64; }
  bool covers(Identity number) const { return number >= first && number < first + count; }
  bool in_low_half(Identity number) const { return number < first + count / 2; }
  bool operator==(const Node&) const = default;
};

namespace {

using Node = IdentitySet::Node;
using Tree = std::shared_ptr<const Node>;

// Gives back `a` or `b` itself wherever the other adds nothing, which is what keeps the memory shared.
Tree united(const Tree& a, const Tree& b) {
  if (!b || a == b) return a;
  if (!a || a->count < b->count) return united(b, a);
  if (!a->covers(b->first)) {
    const auto count = static_cast<Identity>(2 * std::bit_floor(static_cast<std::uint64_t>(a->first ^ b->first)));
    const bool a_is_low = a->first < b->first;
    return std::make_shared<Node>(Node{a->first / count * count, count, 0, a_is_low ? a : b, a_is_low ? b : a});
  }
  Node both = *a;
  if (a->count == b->count) {
    both = {a->first, a->count, a->bits | b->bits, united(a->low, b->low), united(a->high, b->high)};
  } else {
    Tree& half = a->in_low_half(b->first) ? both.low : both.high;
    half = united(half, b);
  }
  return both == *a ? a : both == *b ? b : std::make_shared<Node>(std::move(both));
}

Tree without(const Tree& a, const Tree& b) {
  if (a == b) return nullptr;
  if (!a || !b || !(a->covers(b->first) || b->covers(a->first))) return a;
  if (a->count < b->count) return without(a, b->in_low_half(a->first) ? b->low : b->high);
  if (!a->is_leaf()) return united(without(a->low, b), without(a->high, b));
  const std::uint64_t rest = a->bits & ~b->bits;
  return rest == 0 ? nullptr : std::make_shared<Node>(Node{a->first, a->count, rest});
}

}  // namespace

IdentitySet::IdentitySet(Identity member)
    : root_(std::make_shared<Node>(Node{member / 64 * 64, 64, std::uint64_t{1} << member % 64})) {}

bool IdentitySet::contains(Identity member) const {
  const Node* node = root_.get();
  while (node && !node->is_leaf()) node = (node->in_low_half(member) ? node->low : node->high).get();
  return node && node->covers(member) && (node->bits >> member % 64 & 1U) != 0;
}

IdentitySet& IdentitySet::operator|=(const IdentitySet& other) {
  if (other.root_ && other.root_ != root_) root_ = united(root_, other.root_);
  return *this;
}

IdentitySet& IdentitySet::operator-=(const IdentitySet& other) {
  root_ = without(root_, other.root_);
  return *this;
}

}  // namespace pairgrad
