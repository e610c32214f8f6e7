#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "../autodiff/tensor.hpp"
#include "../runtime/machine.hpp"

namespace pairgrad {

using NamedTensors = std::map<std::string, Tensor>;
using Metadata = std::map<std::string, std::string>;

/// The contents of an array file. The one array of an .npy file is called "array".
struct Arrays {
  NamedTensors tensors{};
  Metadata metadata{};  ///< An .npy file has none.

  /// Throws, listing the names that there are, if this is not one.
  const Tensor& operator[](const std::string& name) const;
};

/// "a, b and 7 more", for a message.
std::string a_few_of(std::span<const std::string> names, std::size_t most = 5);

struct ReadOptions {
  /// Which arrays of an .npz or safetensors file to load, by name; all by default.
  std::function<bool(const std::string&)> wanted{};
  /// The limit on the memory that those arrays take.
  Index most_bytes = available_memory() / 2;
};

/// Reads an .npy, .npz or safetensors file, whatever its name. 16-bit floats become float32, and all integers int64.
Arrays load_arrays(const std::filesystem::path& path, const ReadOptions& options = {});
/// The same, for a file that holds one array.
Tensor load_array(const std::filesystem::path& path);
/// Only the file's metadata.
inline Metadata load_metadata(const std::filesystem::path& path) {
  return load_arrays(path, {[](const std::string& /*name*/) { return false; }}).metadata;
}

/// `load_arrays`, for a file's bytes.
Arrays parse_arrays(std::string_view bytes, const ReadOptions& options = {});

/// Writes the format that the name ends in, .npy, .npz or .safetensors, replacing the file atomically.
void save_arrays(const std::filesystem::path& path, const NamedTensors& tensors, const Metadata& metadata = {});
inline void save_array(const std::filesystem::path& path, const Tensor& x) { save_arrays(path, {{"array", x}}); }

}  // namespace pairgrad
