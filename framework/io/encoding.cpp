#include <bit>
#include <cmath>
#include <limits>

#include "formats.hpp"

namespace pairgrad::io {
namespace {

using Kind = Encoding::Kind;

constexpr Index piece_bytes = Index{1} << 20;

float from_half(std::uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? std::numeric_limits<float>::infinity() : std::nanf("");
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

DType dtype_for(Encoding encoding) {
  if (encoding.kind == Kind::boolean) return DType::boolean;
  if (encoding.kind == Kind::signed_integer || encoding.kind == Kind::unsigned_integer) return DType::int64;
  return encoding.bytes == 8 ? DType::float64 : DType::float32;
}

template <class T>
T from_bits(std::uint64_t bits, Encoding encoding) {
  if constexpr (std::is_same_v<T, bool>) {
    return bits != 0;
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::is_same_v<T, float>) {
    if (encoding.kind == Kind::brain_float) return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16));
    return encoding.bytes == 2 ? from_half(bits) : std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  } else {
    const int unused = 64 - 8 * encoding.bytes;
    if (encoding.kind == Kind::signed_integer) return static_cast<T>(bits << unused) >> unused;
    require(bits >> 63 == 0, "the value {} does not fit in int64", bits);
    return static_cast<T>(bits);
  }
}

}  // namespace

void Budget::spend(std::uint64_t bytes) {
  require(bytes <= static_cast<std::uint64_t>(left_),
          "it expands to {} bytes, which takes the file past the limit of {}", bytes, limit_);
  left_ -= static_cast<Index>(bytes);
}

std::uint64_t read_little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) value = value << 8 | static_cast<unsigned char>(*byte);
  return value;
}

std::string little_endian(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> 8 * i);
  return text;
}

Tensor decode(const Bytes& bytes, Index first, Index end, Encoding encoding, const Shape& shape, Budget& budget) {
  const Index count = shape.elements();
  require(count * encoding.bytes == end - first, "shape {} needs {} bytes, but there are {}{}", shape,
          count * encoding.bytes, end - first, count * encoding.bytes > end - first ? ": it is truncated" : "");
  budget.spend(count * size_of(dtype_for(encoding)));
  const kernels::Array result = kernels::empty(shape, dtype_for(encoding));
  with_type(result.dtype, [&]<class T>() {
    for (T* next = result.data<T>(); first < end; first += piece_bytes) {
      const std::string piece = bytes.read(first, std::min(piece_bytes, end - first));
      for (std::size_t at = 0; at < piece.size(); at += encoding.bytes) {
        std::uint64_t bits = read_little_endian(std::string_view(piece).substr(at, encoding.bytes));
        if (encoding.big_endian) bits = __builtin_bswap64(bits) >> (64 - 8 * encoding.bytes);
        *next++ = from_bits<T>(bits, encoding);
      }
    }
  });
  return result;
}

std::string encode(const Tensor& x, Index first, Index count) {
  static_assert(std::endian::native == std::endian::little, "pairgrad writes files only on little-endian processors");
  count = std::min(count, piece_bytes);
  if (first >= x.size() * size_of(x.dtype())) return {};
  // Narrows down to the few rows that hold those bytes.
  kernels::Array part = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Index row = x.shape().from(axis + 1).elements() * size_of(x.dtype());
    const Index rows = std::clamp<Index>(count / row, 1, x.shape()[axis] - first / row);
    part = kernels::slice(part, axis, first / row, rows);
    first %= row;
    if (row <= count) break;
  }
  part = kernels::contiguous(part);
  return {part.data<char>() + first,
          static_cast<std::size_t>(std::min(count, part.size() * size_of(x.dtype()) - first))};
}

void write_values(const File& file, const Tensor& x) {
  for (Index first = 0; first < x.size() * size_of(x.dtype());) {
    const std::string piece = encode(x, first, piece_bytes);
    write_bytes(file, piece);
    first += std::ssize(piece);
  }
}

}  // namespace pairgrad::io
