#pragma once

#include "../nn/module.hpp"
#include "arrays.hpp"

namespace pairgrad {

struct LoadOptions {
  /// The path of the saved module to load, if it is only a part of what was saved: "trunk/block0".
  std::string part{};
  /// Patterns, as for `freeze`, of the paths to leave alone, whether they are in the module, in the file or in both.
  std::vector<std::string> skip{};
};

/// A module's parameters and constants by path.
NamedTensors weights_of(const Members& module);

/// The module's settings, as the metadata of a file that has its weights under `part`.
Metadata settings_as_metadata(const Members& module, const std::string& part = "");

/// Gives them new values, converted to their float type. It is all or nothing: the error names the paths that are
/// missing, unexpected or of another shape, and the settings in `metadata` that differ from the module's.
void set_weights(const MutableMembers& module, const NamedTensors& weights, const LoadOptions& options = {},
                 const Metadata& metadata = {});

/// Whether `set_weights` would use the weights of this name.
bool is_chosen(const std::string& name, const LoadOptions& options);

/// The same, to and from a .safetensors or .npz file.
void save_weights(const Members& module, const std::filesystem::path& path, const Metadata& metadata = {});
void load_weights(const MutableMembers& module, const std::filesystem::path& path, const LoadOptions& options = {});

/// The entries whose names start with `prefix` and a '/', without that start; all of them if `prefix` is empty.
template <class Value>
std::map<std::string, Value> under(const std::string& prefix, const std::map<std::string, Value>& entries) {
  if (prefix.empty()) return entries;
  std::map<std::string, Value> result;
  for (const auto& [name, value] : entries) {
    if (name.starts_with(prefix + '/')) result[name.substr(prefix.size() + 1)] = value;
  }
  return result;
}

}  // namespace pairgrad
