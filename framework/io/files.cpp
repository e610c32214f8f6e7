#include "files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "../autodiff/tensor.hpp"

namespace pairgrad {

namespace fs = std::filesystem;

void require_system(bool succeeded) {
  if (!succeeded) fail("{}", std::generic_category().message(errno));
}

File open_file(const fs::path& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode), std::fclose);
  require_system(file != nullptr);
  return file;
}

void write_bytes(const File& file, std::string_view bytes) {
  require_system(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size());
}

void flush_to_disk(const File& file) { require_system(std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0); }

Bytes::Bytes(const fs::path& path) {
  std::error_code error;
  std::ignore = fs::file_size(path, error);  // Opening a pipe would block.
  require(!error, "{}", error.message());
  file_ = open_file(path, "rbe");
  size_ = lseek(fileno(file_.get()), 0, SEEK_END);
}

std::string Bytes::read(Index first, Index count) const {
  count = std::min(count, size_ - first);
  if (count <= 0) return {};
  if (!file_) return std::string(memory_.substr(first, count));
  std::string bytes(count, '\0');
  require(fseeko(file_.get(), first, SEEK_SET) == 0 && std::fread(bytes.data(), 1, count, file_.get()) == bytes.size(),
          "it could not be read to its end");
  return bytes;
}

void replace_file(const fs::path& path, const std::function<void(const File&)>& write) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(path), error);  // Writes through a link, not over it.
  require(!error, "cannot write {}: {}", path.string(), error.message());
  const fs::file_status old = fs::status(target, error);
  require(!fs::exists(old) || fs::is_regular_file(old), "cannot write {}: it is not a regular file", path.string());

  const fs::path partial = target.parent_path() / fmt::format("{}-{}{}", getpid(), now(), partial_file_ending);
  try {
    const File file = open_file(partial, "wbxe");
    if (fs::exists(old)) fs::permissions(partial, old.permissions(), error);
    write(file);
    flush_to_disk(file);
    require_system(std::rename(partial.c_str(), target.c_str()) == 0);
  } catch (const std::exception& cause) {
    fs::remove(partial, error);
    fail("cannot write {}: {}", path.string(), cause.what());
  }
  // The new name is durable only once its folder is.
  if (const int folder = open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

void replace_file(const fs::path& path, std::string_view bytes) {
  replace_file(path, [&](const File& file) { write_bytes(file, bytes); });
}

}  // namespace pairgrad
