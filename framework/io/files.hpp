#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "../base/shape.hpp"

// Errors here give the cause; those of `replace_file` name the file too.
namespace pairgrad {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// Throws if it cannot be opened. `mode` is as for fopen.
File open_file(const std::filesystem::path& path, const char* mode);
/// Throws the system's last error unless `succeeded`.
void require_system(bool succeeded);
void write_bytes(const File& file, std::string_view bytes);
/// Returns once all that was written is on the disk.
void flush_to_disk(const File& file);

/// Bytes that are read as they are needed, from a regular file or from memory that outlives this.
class Bytes {
 public:
  explicit Bytes(const std::filesystem::path& path);
  explicit Bytes(std::string_view memory) : memory_(memory), size_(std::ssize(memory)) {}

  Index size() const { return size_; }
  /// Fewer if they end first.
  std::string read(Index first, Index count) const;

 private:
  File file_{nullptr, std::fclose};
  std::string_view memory_;
  Index size_ = 0;
};

/// Writes beside `path`, flushes to disk and renames, so that a crash or a full disk leaves the old file whole.
void replace_file(const std::filesystem::path& path, const std::function<void(const File&)>& write);
void replace_file(const std::filesystem::path& path, std::string_view bytes);

/// Calls `work`, and puts `subject` before the message of any error.
template <class Work>
auto concerning(std::string_view subject, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    throw Error(fmt::format("{}: {}", subject, error.what()));
  }
}

/// The ending of a file that `replace_file` has not yet renamed.
constexpr std::string_view partial_file_ending = ".pairgrad-partial";

}  // namespace pairgrad
