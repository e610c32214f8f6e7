#pragma once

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
  Point point{};  ///< NaN if it cannot be read
};

/// The atoms of the first model of a PDB or mmCIF file, gzipped or not. Further models get a note.
std::vector<Atom> read_atoms(const std::filesystem::path& path, Notes& notes);

bool is_known_amino_acid(const std::string& residue);
