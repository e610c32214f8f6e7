#pragma once

#include "pairgrad/framework/io/arrays.hpp"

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
  void check(std::uint64_t bytes) const;
  void spend(Index bytes);

 private:
  Index limit_;
  Index left_;
};

/// Row-major values, which need no alignment. Throws unless `data` has exactly the size of the shape.
Tensor decode(std::string_view data, Encoding encoding, const Shape& shape, Budget& budget);
/// Row-major and little-endian.
std::string encode(const Tensor& x);

std::uint64_t read_little_endian(std::string_view bytes);
std::string little_endian(std::uint64_t value, int bytes);

constexpr std::string_view npy_magic = "\x93NUMPY";
Tensor parse_npy(std::string_view bytes, Budget& budget);
std::string format_npy(const Tensor& x);

Arrays parse_npz(std::string_view bytes, const ReadOptions& options);
std::string format_npz(const NamedTensors& tensors);

Arrays parse_safetensors(std::string_view bytes, const ReadOptions& options);
std::string format_safetensors(const NamedTensors& tensors, const Metadata& metadata);

[[noreturn]] void refuse_pickle();

/// Calls `work`, and puts `subject` before the message of any error.
template <class Work>
auto concerning(std::string_view subject, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    fail("{}: {}", subject, error.what());
  }
}

}  // namespace pairgrad::io
