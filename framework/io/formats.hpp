#pragma once

#include "arrays.hpp"
#include "files.hpp"

// The file formats behind arrays.hpp, between bytes and tensors.
namespace pairgrad::io {

/// How a file stores its numbers.
struct Encoding {
  enum class Kind { boolean, signed_integer, unsigned_integer, ieee_float, brain_float };
  Kind kind;
  int bytes;
  bool big_endian = false;
};

/// Counts down the memory that one file's arrays may take.
class Budget {
 public:
  explicit Budget(Index limit) : limit_(limit), left_(limit) {}
  void spend(std::uint64_t bytes);

 private:
  Index limit_;
  Index left_;
};

/// The row-major values in a range of `bytes`. Throws unless that has exactly the size of the shape.
Tensor decode(const Bytes& bytes, Index first, Index end, Encoding encoding, const Shape& shape, Budget& budget);

/// Up to `count` of a tensor's row-major, little-endian bytes, from `first` on. It gives a megabyte or so at most, and
/// nothing past the end.
std::string encode(const Tensor& x, Index first, Index count);
void write_values(const File& file, const Tensor& x);

std::uint64_t read_little_endian(std::string_view bytes);
std::string little_endian(std::uint64_t value, int bytes);

constexpr std::string_view npy_magic = "\x93NUMPY";
Tensor parse_npy(const Bytes& bytes, Budget& budget);
std::string npy_header(const Tensor& x);

Arrays parse_npz(const Bytes& bytes, const ReadOptions& options);
void write_npz(const File& file, const NamedTensors& tensors, const Metadata& metadata);

Arrays parse_safetensors(const Bytes& bytes, const ReadOptions& options);
void write_safetensors(const File& file, const NamedTensors& tensors, const Metadata& metadata);

[[noreturn]] void refuse_pickle();

}  // namespace pairgrad::io
