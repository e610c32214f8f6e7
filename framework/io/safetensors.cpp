#include <set>

#include "formats.hpp"
#include "json_shape.hpp"

namespace pairgrad::io {
namespace {

using Kind = Encoding::Kind;
using nlohmann::json;

constexpr const char* metadata_key = "__metadata__";
constexpr std::uint64_t longest_header = 100'000'000;  // The format's own limit

Encoding encoding_of(const std::string& type) {
  static const std::map<std::string, Encoding> encodings{
      {"BOOL", {Kind::boolean, 1}},         {"I8", {Kind::signed_integer, 1}},    {"I16", {Kind::signed_integer, 2}},
      {"I32", {Kind::signed_integer, 4}},   {"I64", {Kind::signed_integer, 8}},   {"U8", {Kind::unsigned_integer, 1}},
      {"U16", {Kind::unsigned_integer, 2}}, {"U32", {Kind::unsigned_integer, 4}}, {"U64", {Kind::unsigned_integer, 8}},
      {"BF16", {Kind::brain_float, 2}},     {"F16", {Kind::ieee_float, 2}},       {"F32", {Kind::ieee_float, 4}},
      {"F64", {Kind::ieee_float, 8}}};
  require(encodings.contains(type), "its type {} is not supported; convert it to float32", type);
  return encodings.at(type);
}

std::pair<Index, Index> range_of(const json& entry, Index data_size) {
  require(entry.contains("dtype") && entry.contains("shape") && entry.contains("data_offsets"),
          "its header lacks the type, the shape or the offsets");
  const Shape offsets = sizes_from_json(entry["data_offsets"]);
  require(offsets.rank() == 2 && offsets[0] >= 0 && offsets[0] <= offsets[1], "its offsets {} are not a range",
          offsets);
  require(offsets[1] <= data_size, "it ends at byte {} of {}: the file is truncated", offsets[1], data_size);
  return {offsets[0], offsets[1]};
}

}  // namespace

Arrays parse_safetensors(const Bytes& bytes, const ReadOptions& options) {
  const std::uint64_t header_size = read_little_endian(bytes.read(0, 8));
  require(header_size <= static_cast<std::uint64_t>(bytes.size() - 8),
          "its header claims {} bytes, more than the file holds: it is truncated", header_size);
  require(header_size <= longest_header, "its header of {} bytes is past the limit of {}", header_size, longest_header);
  const Index start = 8 + static_cast<Index>(header_size);
  const json header = json::parse(bytes.read(8, start - 8), nullptr, false);
  require(header.is_object(), "its safetensors header is damaged");
  const Index data_size = bytes.size() - start;

  Arrays arrays;
  Budget budget(options.most_bytes);
  std::multiset<std::pair<Index, Index>> ranges;
  for (const auto& item : header.items()) {
    const json& entry = item.value();
    concerning(item.key(), [&] {
      if (item.key() == metadata_key) {
        if (!entry.is_null()) entry.get_to(arrays.metadata);
        return;
      }
      const auto [first, end] = *ranges.insert(range_of(entry, data_size));
      if (options.wanted && !options.wanted(item.key())) return;
      arrays.tensors[item.key()] =
          decode(bytes, start + first, start + end, encoding_of(entry["dtype"].get<std::string>()),
                 sizes_from_json(entry["shape"]), budget);
    });
  }
  Index covered = 0;
  for (const auto& [first, end] : ranges) {
    require(first == std::exchange(covered, end), "its arrays overlap or leave a gap at byte {}", first);
  }
  require(covered == data_size, "its arrays end at byte {}, but its data at {}", covered, data_size);
  return arrays;
}

void write_safetensors(const File& file, const NamedTensors& tensors, const Metadata& metadata) {
  require(!tensors.contains(metadata_key), "the format reserves the name {}", metadata_key);
  json header = json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  std::vector<Tensor> in_order;
  Index end = 0;
  // Widest first, which aligns every array.
  for (const auto& [dtype, type] :
       {std::pair{DType::float64, "F64"}, {DType::int64, "I64"}, {DType::float32, "F32"}, {DType::boolean, "BOOL"}}) {
    for (const auto& [name, x] : tensors) {
      if (x.dtype() != dtype) continue;
      const Index first = std::exchange(end, end + x.size() * size_of(dtype));
      in_order.push_back(x);
      header[name] = {
          {"dtype", type}, {"shape", std::vector(x.shape().begin(), x.shape().end())}, {"data_offsets", {first, end}}};
    }
  }
  std::string text = header.dump();
  text.resize(divide_up(std::ssize(text), 8) * 8, ' ');
  write_bytes(file, little_endian(text.size(), 8) + text);
  for (const Tensor& x : in_order) write_values(file, x);
}

}  // namespace pairgrad::io
