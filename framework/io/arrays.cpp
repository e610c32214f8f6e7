#include "arrays.hpp"

#include <fmt/ranges.h>
#include <strings.h>

#include "files.hpp"
#include "formats.hpp"

namespace pairgrad {
namespace {

std::string names_in(const NamedTensors& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, x] : tensors) names.push_back(name);
  return a_few_of(names, 20);
}

void write_arrays(const File& file, const std::string& ending, const NamedTensors& tensors, const Metadata& metadata) {
  const auto ends_in = [&](const char* known) { return strcasecmp(ending.c_str(), known) == 0; };
  if (ends_in(".safetensors")) return io::write_safetensors(file, tensors, metadata);
  if (ends_in(".npz")) return io::write_npz(file, tensors, metadata);
  require(ends_in(".npy"), "the name must end in .npy, .npz or .safetensors");
  require(tensors.size() == 1, "an .npy file holds one array, not {}; use .npz", tensors.size());
  require(metadata.empty(), "an .npy file cannot hold metadata; use .npz or .safetensors");
  write_bytes(file, io::npy_header(tensors.begin()->second));
  io::write_values(file, tensors.begin()->second);
}

Arrays parse(const Bytes& bytes, const ReadOptions& options) {
  const std::string start = bytes.read(0, 9);
  if (start.starts_with(io::npy_magic)) {
    io::Budget budget(options.most_bytes);
    return {{{"array", io::parse_npy(bytes, budget)}}};
  }
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return io::parse_npz(bytes, options);
  require(start.size() > 8, "it is empty or truncated");
  if (start[8] == '{') return io::parse_safetensors(bytes, options);
  if (start[0] == '\x80') io::refuse_pickle();
  fail("it is not an .npy, .npz or safetensors file");
}

}  // namespace

std::string a_few_of(std::span<const std::string> names, std::size_t most) {
  if (names.size() <= most) return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(names.first(most), ", "), names.size() - most);
}

void io::refuse_pickle() {
  fail(
      "it is a pickle, which could run code and is never executed; take a model's pair stack out with `pairgrad "
      "convert`, or write your own model with safetensors.torch.save_model");
}

const Tensor& Arrays::operator[](const std::string& name) const {
  if (!tensors.contains(name)) fail("the file has no array \"{}\"; it has: {}", name, names_in(tensors));
  return tensors.at(name);
}

Arrays parse_arrays(std::string_view bytes, const ReadOptions& options) { return parse(Bytes(bytes), options); }

Arrays load_arrays(const std::filesystem::path& path, const ReadOptions& options) {
  return concerning("cannot load " + path.string(), [&] { return parse(Bytes(path), options); });
}

Tensor load_array(const std::filesystem::path& path) {
  const NamedTensors tensors = load_arrays(path).tensors;
  require(tensors.size() == 1, "{} holds {} arrays ({}); use load_arrays", path.string(), tensors.size(),
          names_in(tensors));
  return tensors.begin()->second;
}

void save_arrays(const std::filesystem::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  replace_file(path, [&](const File& file) { write_arrays(file, path.extension(), tensors, metadata); });
}

}  // namespace pairgrad
