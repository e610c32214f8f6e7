#pragma once

#include "model.hpp"

struct Dataset {
  std::vector<Chain> chains;
  int skipped = 0;  ///< Structures in folders that could not be used; each was named on standard error
};

/// A file's chains. What is left out of it is said on standard error.
std::vector<Chain> read_and_report(const std::filesystem::path& file);

/// The structure files in a folder, by name, or the path itself if it is not a folder.
std::vector<std::filesystem::path> structure_files(const std::filesystem::path& path);

/// The chains of files and folders that have a distance to predict. Throws if a file that is named itself cannot be
/// used, or if no chain is left.
Dataset load_dataset(const std::vector<std::filesystem::path>& paths);

/// Moves the chains of about one file in ten out of `chains`: the same ones every time.
std::vector<Chain> hold_out(std::vector<Chain>& chains);

/// Changes if any coordinate or position does.
std::string fingerprint(const std::vector<Chain>& chains);

/// "1abc.pdb chain A"
std::string title_of(const Chain& chain);

/// Skips, by name, the chains that the model cannot run on in the memory that there is. Throws if none is left.
void drop_too_long(const ModelOptions& model, Dataset& dataset);

/// Each chain's first so many residues. Those that are longer are named.
std::vector<Chain> cropped(std::vector<Chain> chains, std::size_t residues, std::string_view purpose);

/// Compact, protein-like chains of helices, strands and loops.
std::vector<Chain> generate_chains(int count, pg::Rng& rng);
