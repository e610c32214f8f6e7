#pragma once

#include <compare>

#include "../base/identity.hpp"
#include "../base/shape.hpp"

// How a tensor knows where it came from. It holds no node of a tape and no other tensor, so keeping a tensor never
// keeps a graph alive.
namespace pairgrad {

/// A set of leaves. A leaf is something whose gradient can be asked for: a parameter, or a watched tensor.
struct Leaves {
  IdentitySet identities{};
  bool through_gradient = false;  ///< One of the paths from them leads through a gradient that `backward` returned.

  bool contains(Identity leaf) const { return identities.contains(leaf); }
  Leaves& operator|=(const Leaves& other) {
    identities |= other.identities;
    through_gradient = through_gradient || other.through_gradient;
    return *this;
  }
};

/// Where a tensor's gradient is added up: a slot of a recording. A parameter is its own owner, with the one slot 0.
struct Place {
  Identity owner = 0;
  Index slot = 0;

  friend auto operator<=>(const Place&, const Place&) = default;
};

enum class Source {
  constant,    ///< Data, or a result that the program has declared constant
  parameter,   ///< A parameter's value, which every tape tracks
  recorded,    ///< Computed or watched under a recording, which tracks it until it closes
  unrecorded,  ///< Computed from leaves that nothing was tracking
};

struct Origin {
  Source source = Source::constant;
  Place place{};      ///< Of a parameter or a recorded tensor
  Identity leaf = 0;  ///< Its own identity, if it is a leaf
  /// The leaves that it is a differentiable function of, itself included.
  Leaves depends_on{};
  /// Those of them that also reach it by a path that its recording did not see. If this tensor is the loss, their
  /// gradients lack a term, so reading one throws.
  Leaves missed{};

  /// Makes the tensor a leaf.
  void name(Identity identity) {
    leaf = identity;
    depends_on.identities |= IdentitySet(identity);
  }
};

}  // namespace pairgrad
