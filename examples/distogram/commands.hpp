#pragma once

#include <filesystem>
#include <vector>

using Paths = std::vector<std::filesystem::path>;

void evaluate(const std::filesystem::path& run, const Paths& inputs, bool as_json);

/// Writes PREFIX.npy, PREFIX.pdb and PREFIX.png; with several chains, each one's name is added to the prefix.
void predict(const std::filesystem::path& run, const std::filesystem::path& input, const std::filesystem::path& prefix,
             bool overwrite);

/// Prints a row for each protein chain. Returns whether every file could be read.
bool inspect(const Paths& inputs);
