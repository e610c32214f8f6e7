#pragma once

#include <optional>

#include "structure.hpp"

/// One record of a structure file. What the file omits is empty.
struct Atom {
  std::string name;
  std::string conformer;
  std::string element;
  std::string residue;
  std::string number;  ///< Of the residue, with its insertion code
  std::string chain;
  std::string chain_prefix;  ///< The PDB column that ends a long residue name, or starts a long chain name
  std::string segment;
  bool is_hetero = false;
  Point point{};                  ///< NaN if it cannot be read
  std::optional<bool> follows{};  ///< Only in a trace from `predict`: whether it is bonded to the atom before it
};

/// A crystal's cell or a simulation's periodic box: three edges in Å, and three angles in degrees.
using Box = std::array<double, 6>;

struct Frame {
  std::vector<Atom> atoms;
  Box box{};
};

/// The first model of a PDB or mmCIF file, gzipped or not. Further models get a note.
Frame read_frame(const std::filesystem::path& path, Notes& notes);

/// From `a` to the copy of `b` that is nearest along each edge of the box. Without a real box, to `b` itself.
double distance_across(const Box& box, const Point& a, const Point& b);

bool is_known_amino_acid(const std::string& residue);
