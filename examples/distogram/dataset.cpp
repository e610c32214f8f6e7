#include "dataset.hpp"

#include <zlib.h>

#include <regex>

namespace fs = std::filesystem;

namespace {

bool has_pair_apart(const Chain& chain) {
  return std::any_of(chain.points.begin(), chain.points.end(), [&](const Point& a) {
    return std::any_of(chain.points.begin(), chain.points.end(),
                       [&](const Point& b) { return distance(a, b) > contact_distance + 1e-3; });
  });
}

std::vector<Chain> usable_chains(const fs::path& file) {
  std::vector<Chain> chains = read_and_report(file);
  pg::require(!chains.empty(), "it has no protein chain");
  constexpr const char* too_small = "all its residues are in contact, so there is no distance to predict";
  pg::require(std::any_of(chains.begin(), chains.end(), has_pair_apart), "{}", too_small);
  std::erase_if(chains, [&](const Chain& chain) {
    if (!has_pair_apart(chain)) fmt::print(stderr, "left out {}: {}\n", title_of(chain), too_small);
    return !has_pair_apart(chain);
  });
  return chains;
}

}  // namespace

std::vector<Chain> read_and_report(const fs::path& file) {
  Notes notes;
  std::vector<Chain> chains = read_structure(file, notes);
  for (const std::string& note : notes) fmt::print(stderr, "{}: {}\n", file.string(), note);
  return chains;
}

std::vector<fs::path> structure_files(const fs::path& path) {
  if (!fs::is_directory(path)) return {path};
  // Not hidden files, such as the "._" companions that macOS leaves.
  const std::regex structure_name(R"([^.].*\.(pdb\d*|ent|cif|mmcif)(\.gz)?)", std::regex::icase);
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (std::regex_match(entry.path().filename().string(), structure_name) && !entry.is_directory())
      files.push_back(entry);
  }
  pg::require(!files.empty(), "{} holds no .pdb, .ent, .cif or .mmcif file; its subfolders are not searched",
              path.string());
  std::sort(files.begin(), files.end());
  return files;
}

Dataset load_dataset(const std::vector<fs::path>& paths) {
  Dataset dataset;
  for (const fs::path& path : paths) {
    for (const fs::path& file : structure_files(path)) {
      try {
        for (Chain& chain : usable_chains(file)) dataset.chains.push_back(std::move(chain));
      } catch (const std::exception& error) {
        pg::require(file != path, "cannot use {}: {}", file.string(), error.what());
        fmt::print(stderr, "skipped {}: {}\n", file.string(), error.what());
        ++dataset.skipped;
      }
    }
  }
  if (dataset.skipped > 0) fmt::print(stderr, "skipped {} file(s) in all\n", dataset.skipped);
  pg::require(!dataset.chains.empty(), "no structure could be used");
  return dataset;
}

// By file, since the chains of one file are often copies of each other.
std::vector<Chain> hold_out(std::vector<Chain>& chains) {
  std::vector<Chain> kept;
  std::vector<Chain> held;
  std::set<std::string> files;
  for (const Chain& chain : chains) {
    files.insert(chain.file);
    (files.size() % 10 == 2 ? held : kept).push_back(chain);
  }
  pg::require(!held.empty(), "--data has only one usable file, so none can be held out; add more, or give --validate");
  chains = std::move(kept);
  return held;
}

std::string fingerprint(const std::vector<Chain>& chains) {
  uLong sum = 0;
  const auto add = [&](const auto& values) {
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(values.data()), std::span(values).size_bytes());
  };
  for (const Chain& chain : chains) {
    add(chain.points);
    add(chain.positions);
  }
  return fmt::format("{} chains, checksum {:08x}", chains.size(), sum);
}

std::string title_of(const Chain& chain) {
  return chain.name.empty() ? chain.file : chain.file + " chain " + chain.name;
}

void drop_too_long(const ModelOptions& model, Dataset& dataset) {
  const auto check = [&](const Chain& chain) {
    require_memory(model, chain.points.size(), false,
                   fmt::format("{}, of {} residues,", title_of(chain), chain.points.size()),
                   "split the chain into domains, or train with lower --channels");
  };
  if (dataset.chains.size() == 1) return check(dataset.chains[0]);
  dataset.skipped += static_cast<int>(std::erase_if(dataset.chains, [&](const Chain& chain) {
    try {
      check(chain);
      return false;
    } catch (const pg::Error& error) {
      fmt::print(stderr, "skipped: {}\n", error.what());
      return true;
    }
  }));
  pg::require(!dataset.chains.empty(), "no chain fits in the memory");
}

std::vector<Chain> cropped(std::vector<Chain> chains, std::size_t residues, std::string_view purpose) {
  for (Chain& chain : chains) {
    if (chain.points.size() <= residues) continue;
    fmt::print(stderr, "{} is cropped from {} to {} residues {}\n", title_of(chain), chain.points.size(), residues,
               purpose);
    chain.points.resize(residues);
    chain.positions.resize(residues);
  }
  return chains;
}
