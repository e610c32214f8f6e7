#include <zip.h>

#include <deque>
#include <memory>

#include "pairgrad/framework/io/formats.hpp"

namespace pairgrad::io {
namespace {

using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;
using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

constexpr std::string_view npy_ending = ".npy";
constexpr std::uint64_t best_deflate_ratio = 1032;

Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  require(source != nullptr, "out of memory");
  return source;
}

Archive open_archive(const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error), zip_discard);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  require(archive != nullptr, "the zip archive is damaged or truncated ({})", cause);
  zip_source_keep(source.get());  // The archive now owns one reference, and the caller still has another.
  return archive;
}

std::string read_entry(zip_t* archive, const zip_stat_t& entry) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (!file) fail("it cannot be unpacked ({})", zip_strerror(archive));
  std::string bytes(entry.size, '\0');
  // libzip checks the CRC only on a read past the end.
  char beyond = 0;
  if (zip_fread(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
      zip_fread(file.get(), &beyond, 1) != 0) {
    const bool explained = zip_error_code_zip(zip_file_get_error(file.get())) != ZIP_ER_OK;
    fail("it is damaged ({})", explained ? zip_file_strerror(file.get()) : "not of the stated size");
  }
  return bytes;
}

}  // namespace

Arrays parse_npz(std::string_view bytes, const ReadOptions& options) {
  const Source source = source_of(bytes);
  const Archive archive = open_archive(source, ZIP_RDONLY);
  std::map<std::string, zip_stat_t> entries;
  Budget claimed(options.most_bytes);
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    require(zip_stat_index(archive.get(), i, 0, &entry) == 0, "the zip archive is damaged");
    std::string name = entry.name;
    if (name.ends_with(".pkl")) refuse_pickle();
    require(name.ends_with(npy_ending), "the archive holds {}, which is not an .npy array", name);
    name.resize(name.size() - npy_ending.size());
    if (options.wanted && !options.wanted(name)) continue;
    concerning(name, [&] {
      claimed.spend(static_cast<Index>(entry.size));
      require(entry.comp_size <= bytes.size() && entry.size / best_deflate_ratio <= entry.comp_size,
              "it claims {} bytes, more than the archive can hold", entry.size);
      require(entries.emplace(name, entry).second, "two arrays have this name");
    });
  }
  // No checksum covers the names, so libzip compares their two copies. Only now, as PyTorch's pickles fail that test.
  open_archive(source_of(bytes), ZIP_RDONLY | ZIP_CHECKCONS);
  Arrays arrays;
  Budget budget(options.most_bytes);
  for (const auto& named : entries) {
    arrays.tensors[named.first] =
        concerning(named.first, [&] { return parse_npy(read_entry(archive.get(), named.second), budget); });
  }
  return arrays;
}

std::string format_npz(const NamedTensors& tensors) {
  require(!tensors.empty(), "an .npz file needs at least one array");
  const Source target = source_of({});
  std::deque<std::string> files;  // libzip reads them only on closing.
  Archive archive = open_archive(target, ZIP_TRUNCATE);
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("{}", zip_strerror(archive.get()));
  };
  for (const auto& [name, x] : tensors) {
    require(name.find('\0') == std::string::npos, "a name in an .npz file cannot hold a null character");
    Source file = source_of(files.emplace_back(format_npy(x)));
    const zip_int64_t index =
        zip_file_add(archive.get(), (name + std::string(npy_ending)).c_str(), file.get(), ZIP_FL_ENC_UTF_8);
    check(index >= 0);
    std::ignore = file.release();
    check(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();

  zip_stat_t written;
  require(zip_source_stat(target.get(), &written) == 0 && zip_source_open(target.get()) == 0,
          "libzip lost the archive");
  std::string bytes(written.size, '\0');
  require(zip_source_read(target.get(), bytes.data(), bytes.size()) == std::ssize(bytes), "libzip lost the archive");
  return bytes;
}

}  // namespace pairgrad::io
