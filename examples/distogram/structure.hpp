#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

using Point = std::array<double, 3>;

/// As its file has it: "GLY", "100A", and the atom that gives its point.
struct ResidueName {
  std::string kind, number, atom;
};

/// One protein chain, with a point for each residue: its CB, or its CA if it has none.
struct Chain {
  std::string file;
  std::string name;
  std::vector<Point> points;
  std::vector<std::int64_t> positions;  ///< In the sequence, counting the residues of gaps
  std::vector<ResidueName> residues{};  ///< Empty unless it comes from a file
};

constexpr std::size_t most_residues = 10'000;
constexpr std::size_t most_structure_bytes = std::size_t{1} << 30;

/// The first line of a trace that `predict` writes. Its distances are estimates, and so cannot tell what a chain is.
constexpr const char* trace_remark = "REMARK 999 PAIRGRAD TRACE: ONE CHAIN, WITH ONE ATOM FOR EACH RESIDUE";

/// What was left out of a file, or had to be guessed.
using Notes = std::vector<std::string>;

double distance(const Point& a, const Point& b);

/// The protein chains of the first model in a PDB or mmCIF file, gzipped or not. Errors give only the cause.
std::vector<Chain> read_structure(const std::filesystem::path& path, Notes& notes);
