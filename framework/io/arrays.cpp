#include "pairgrad/framework/io/arrays.hpp"

#include <fmt/ranges.h>
#include <strings.h>

#include "pairgrad/framework/io/files.hpp"
#include "pairgrad/framework/io/formats.hpp"

namespace pairgrad {
namespace {

std::string names_in(const NamedTensors& tensors) {
  constexpr std::size_t most_shown = 20;
  std::vector<std::string> names;
  for (const auto& [name, x] : tensors) {
    if (names.size() <= most_shown) names.push_back(names.size() < most_shown ? name : "...");
  }
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

std::string format_for(const std::filesystem::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  const auto ends_in = [&](const char* ending) { return strcasecmp(path.extension().c_str(), ending) == 0; };
  if (ends_in(".safetensors")) return io::format_safetensors(tensors, metadata);
  require(ends_in(".npy") || ends_in(".npz"), "the name must end in .npy, .npz or .safetensors");
  require(metadata.empty(), "only a .safetensors file can hold metadata");
  if (ends_in(".npz")) return io::format_npz(tensors);
  require(tensors.size() == 1, "an .npy file holds one array, not {}; use .npz", tensors.size());
  return io::format_npy(tensors.begin()->second);
}

}  // namespace

void io::refuse_pickle() {
  fail(
      "it is a pickle, which could run code and is never executed; convert it in Python with "
      "safetensors.torch.save_file(torch.load(path, weights_only=True), \"weights.safetensors\")");
}

const Tensor& Arrays::operator[](const std::string& name) const {
  if (!tensors.contains(name)) fail("the file has no array \"{}\"; it has: {}", name, names_in(tensors));
  return tensors.at(name);
}

Arrays parse_arrays(std::string_view bytes, const ReadOptions& options) {
  if (bytes.starts_with(io::npy_magic)) {
    io::Budget budget(options.most_bytes);
    return {{{"array", io::parse_npy(bytes, budget)}}};
  }
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6")) return io::parse_npz(bytes, options);
  if (bytes.size() > 8 && bytes[8] == '{') return io::parse_safetensors(bytes, options);
  require(bytes.size() > 8, "it is empty or truncated");
  if (bytes[0] == '\x80') io::refuse_pickle();
  fail("it is not an .npy, .npz or safetensors file");
}

Arrays load_arrays(const std::filesystem::path& path, const ReadOptions& options) {
  return io::concerning("cannot load " + path.string(),
                        [&] { return parse_arrays(read_file(path, options.most_bytes), options); });
}

Tensor load_array(const std::filesystem::path& path) {
  const NamedTensors tensors = load_arrays(path).tensors;
  require(tensors.size() == 1, "{} holds {} arrays ({}); use load_arrays", path.string(), tensors.size(),
          names_in(tensors));
  return tensors.begin()->second;
}

void save_arrays(const std::filesystem::path& path, const NamedTensors& tensors, const Metadata& metadata) {
  replace_file(path,
               io::concerning("cannot save " + path.string(), [&] { return format_for(path, tensors, metadata); }));
}

}  // namespace pairgrad
