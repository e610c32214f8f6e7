#include "pairgrad/framework/io/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>

#include "pairgrad/framework/tensor.hpp"

namespace pairgrad {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

std::string read_file(const fs::path& path, Index most_bytes) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  require(!error, "{}", error.message());
  require(size <= static_cast<std::uintmax_t>(most_bytes), "it has {} bytes, past the limit of {}", size, most_bytes);
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail("{}", last_error());
  std::string bytes(size, '\0');
  require(std::fread(bytes.data(), 1, size, file.get()) == size, "it could not be read to its end");
  return bytes;
}

void replace_file(const fs::path& path, std::string_view bytes) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(path), error);  // Writes through a link, not over it.
  require(!error, "cannot write {}: {}", path.string(), error.message());
  const fs::file_status old = fs::status(target, error);
  require(!fs::exists(old) || fs::is_regular_file(old), "cannot write {}: it is not a regular file", path.string());

  const fs::path partial = target.parent_path() / fmt::format("{}-{}{}", getpid(), now(), partial_file_ending);
  const File file(std::fopen(partial.c_str(), "wbx"), std::fclose);
  if (file && fs::exists(old)) fs::permissions(partial, old.permissions(), error);
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() || std::fflush(file.get()) != 0 ||
      fsync(fileno(file.get())) != 0 || std::rename(partial.c_str(), target.c_str()) != 0) {
    const std::string cause = last_error();
    fs::remove(partial, error);
    fail("cannot write {}: {}", path.string(), cause);
  }
  // The new name is durable only once its folder is.
  if (const int folder = open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

}  // namespace pairgrad
