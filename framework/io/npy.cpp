#include <fmt/ranges.h>

#include "formats.hpp"
#include "json_shape.hpp"

namespace pairgrad::io {
namespace {

using Kind = Encoding::Kind;

// The header is a Python dict, which these changes turn into JSON.
nlohmann::json parse_header(std::string_view python) {
  std::string json;
  for (const char c : python) {
    if ((c == ')' || c == '}') && json.ends_with(',')) json.pop_back();
    if (c == ' ' || c == 'L') continue;  // Python 2 wrote sizes as 3L.
    json += c == '\'' ? '"' : c == '(' ? '[' : c == ')' ? ']' : c == 'T' ? 't' : c == 'F' ? 'f' : c;
  }
  nlohmann::json header = nlohmann::json::parse(json, nullptr, false);
  require(header.contains("descr") && header.contains("shape") && header.contains("fortran_order") &&
              header["fortran_order"].is_boolean(),
          "its .npy header is damaged");
  return header;
}

Encoding parse_type(const nlohmann::json& description) {
  require(description.is_string(), "it is a structured array; save each field as an array of its own");
  const auto text = description.get<std::string>();
  require(text.size() >= 2 && std::string_view("<>|=").find(text[0]) != std::string::npos,
          "its .npy header is damaged");
  require(text[1] != 'O',
          "it is an array of Python objects, which is a pickle and is never executed; in Python, convert it to a "
          "numeric array, such as x.astype('float32'), and save that");
  require(text[1] != 'c', "it holds complex numbers; save the real and imaginary parts as two arrays");
  if (text == "<V2") return {Kind::brain_float, 2};  // As ml_dtypes and JAX write it
  require(text != "|V2", "its values are two raw bytes each; if they are bfloat16, save x.view(ml_dtypes.bfloat16)");
  const std::map<char, Kind> kinds{
      {'b', Kind::boolean}, {'i', Kind::signed_integer}, {'u', Kind::unsigned_integer}, {'f', Kind::ieee_float}};
  const std::string_view known = " b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 ";
  require(text.size() == 3 && known.find(' ' + text.substr(1) + ' ') != std::string::npos,
          "its type {} is not a bool, an integer or a float of at most 64 bits", text);
  return {kinds.at(text[1]), text[2] - '0', text[0] == '>'};
}

}  // namespace

Tensor parse_npy(const Bytes& bytes, Budget& budget) {
  const std::string start = bytes.read(0, 12);
  require(start.starts_with(npy_magic), "it is not an .npy array");
  require(bytes.size() >= 12, "it is truncated");
  const int version = static_cast<unsigned char>(start[6]);
  require(version >= 1 && version <= 3, "its .npy version {} is unknown", version);
  const Index header_start = version == 1 ? 10 : 12;
  const auto header_size = static_cast<Index>(read_little_endian(start.substr(8, header_start - 8)));
  require(header_size <= bytes.size() - header_start, "it is truncated within its header");
  require(header_size < 65536, "its header of {} bytes is too long for a numeric array", header_size);

  const nlohmann::json header = parse_header(bytes.read(header_start, header_size));
  const Encoding encoding = parse_type(header["descr"]);
  const Shape shape = sizes_from_json(header["shape"]);
  const auto values = [&](const Shape& sizes) {
    return decode(bytes, header_start + header_size, bytes.size(), encoding, sizes, budget);
  };
  if (!header["fortran_order"].get<bool>()) return values(shape);

  Axes backwards;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) backwards.push_back(axis);
  const Shape reversed(std::reverse_iterator(shape.end()), std::reverse_iterator(shape.begin()));
  return kernels::contiguous(kernels::permute(values(reversed), backwards));
}

std::string npy_header(const Tensor& x) {
  const char* type = std::array{"|b1", "<i8", "<f4", "<f8"}.at(static_cast<std::size_t>(x.dtype()));
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", type,
                                   fmt::join(x.shape().begin(), x.shape().end(), ", "), x.rank() == 1 ? "," : "");
  header.append(63 - (10 + header.size()) % 64, ' ').push_back('\n');  // The data starts on a multiple of 64.
  return std::string(npy_magic) + little_endian(1, 2) + little_endian(header.size(), 2) + header;
}

}  // namespace pairgrad::io
