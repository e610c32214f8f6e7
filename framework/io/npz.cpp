#include <zip.h>

#include <deque>
#include <nlohmann/json.hpp>

#include "formats.hpp"

namespace pairgrad::io {
namespace {

using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;
using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

constexpr std::string_view npy_ending = ".npy";
constexpr std::uint64_t best_deflate_ratio = 1032;
// Metadata is JSON, spread over the comments of the entries, which NumPy ignores.
constexpr std::size_t longest_comment = 65535;

// Lets libzip read bytes a piece at a time, or write a new archive to a file. It must outlive its `source`.
struct Stream {
  Index size = 0;
  std::function<std::string(Index first, Index count)> read{};  // May give fewer
  const File* output = nullptr;
  Index position = 0;
  std::string failure{};

  Source source() { return {zip_source_function_create(callback, this, nullptr), zip_source_free}; }

  static zip_int64_t callback(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& stream = *static_cast<Stream*>(state);
    try {
      return stream.obey(command, static_cast<char*>(data), static_cast<Index>(length));
    } catch (const std::exception& error) {
      stream.failure = error.what();
      return -1;
    }
  }

  Index obey(zip_source_cmd_t command, char* data, Index length) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return output ? ZIP_SOURCE_SUPPORTS_WRITABLE : ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        reinterpret_cast<zip_stat_t*>(data)->size = size;
        reinterpret_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR:
        std::copy_n(std::array<int, 2>{ZIP_ER_READ, 0}.data(), 2, reinterpret_cast<int*>(data));
        return 2 * sizeof(int);
      case ZIP_SOURCE_OPEN:
        return position = 0;
      case ZIP_SOURCE_READ: {
        const auto count = static_cast<Index>(position < size ? read(position, length).copy(data, length) : 0);
        position += count;
        return count;
      }
      case ZIP_SOURCE_SEEK:
        position = zip_source_seek_compute_offset(position, size, data, length, nullptr);
        return position < 0 ? -1 : 0;
      case ZIP_SOURCE_TELL:
        return position;
      case ZIP_SOURCE_WRITE:
        write_bytes(*output, {data, static_cast<std::size_t>(length)});
        return length;
      case ZIP_SOURCE_SEEK_WRITE: {
        const auto& target = *reinterpret_cast<zip_source_args_seek_t*>(data);
        require_system(fseeko(output->get(), target.offset, target.whence) == 0);
        return 0;
      }
      case ZIP_SOURCE_TELL_WRITE:
        return ftello(output->get());
      default:
        return 0;
    }
  }
};

Archive open_archive(Stream& stream, int flags) {
  Source source = stream.source();
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error), zip_discard);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  require(archive != nullptr, "the zip archive is damaged or truncated ({})", cause);
  std::ignore = source.release();  // The archive owns it now.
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

Arrays parse_npz(const Bytes& bytes, const ReadOptions& options) {
  Stream stream{bytes.size(), [&](Index first, Index count) { return bytes.read(first, count); }};
  const Archive archive = open_archive(stream, ZIP_RDONLY);
  std::string comments;
  std::map<std::string, zip_stat_t> entries;
  Budget claimed(options.most_bytes);
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    require(zip_stat_index(archive.get(), i, 0, &entry) == 0, "the zip archive is damaged");
    if (const char* comment = zip_file_get_comment(archive.get(), i, nullptr, ZIP_FL_ENC_RAW)) comments += comment;
    std::string name = entry.name;
    if (name.ends_with(".pkl")) refuse_pickle();
    require(name.ends_with(npy_ending), "the archive holds {}, which is not an .npy array", name);
    name.resize(name.size() - npy_ending.size());
    if (options.wanted && !options.wanted(name)) continue;
    concerning(name, [&] {
      claimed.spend(entry.size);
      require(std::cmp_less_equal(entry.comp_size, bytes.size()) && entry.size / best_deflate_ratio <= entry.comp_size,
              "it claims {} bytes, more than the archive can hold", entry.size);
      require(entries.emplace(name, entry).second, "two arrays have this name");
    });
  }
  // No checksum covers the names, so libzip compares their two copies. Only now, as PyTorch's pickles fail that test.
  Stream again = stream;
  open_archive(again, ZIP_RDONLY | ZIP_CHECKCONS);
  Arrays arrays;
  if (comments.starts_with(R"({"pairgrad":)")) {
    concerning("its metadata", [&] { nlohmann::json::parse(comments).at("pairgrad").get_to(arrays.metadata); });
  }
  Budget budget(options.most_bytes);
  for (const auto& named : entries) {
    arrays.tensors[named.first] = concerning(named.first, [&] {
      const std::string entry = read_entry(archive.get(), named.second);
      return parse_npy(Bytes(std::string_view(entry)), budget);
    });
  }
  return arrays;
}

void write_npz(const File& file, const NamedTensors& tensors, const Metadata& metadata) {
  require(!tensors.empty(), "an .npz file needs at least one array");
  std::string comments = metadata.empty() ? "" : nlohmann::json{{"pairgrad", metadata}}.dump(-1, ' ', true);
  require(comments.size() <= longest_comment * tensors.size(), "its metadata is too long; use .safetensors");
  std::deque<Stream> streams{{.output = &file}};  // libzip reads the entries only on closing.
  Archive archive = open_archive(streams[0], ZIP_TRUNCATE);
  const auto check = [&](bool succeeded) {
    for (std::size_t i = 0; i < streams.size() && !succeeded; ++i)
      require(streams[i].failure.empty(), "{}", streams[i].failure);
    if (!succeeded) fail("{}", zip_strerror(archive.get()));
  };
  for (const auto& [name, x] : tensors) {
    require(name.find('\0') == std::string::npos, "a name in an .npz file cannot hold a null character");
    const std::string header = npy_header(x);
    const auto read = [header, x = x](Index first, Index count) {
      return first < std::ssize(header) ? header.substr(first) : encode(x, first - std::ssize(header), count);
    };
    Source entry = streams.emplace_back(Stream{std::ssize(header) + x.size() * size_of(x.dtype()), read}).source();
    const zip_int64_t index =
        zip_file_add(archive.get(), (name + std::string(npy_ending)).c_str(), entry.get(), ZIP_FL_ENC_UTF_8);
    check(index >= 0);
    std::ignore = entry.release();
    check(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
    check(zip_file_set_comment(archive.get(), index, comments.c_str(), std::min(comments.size(), longest_comment), 0) ==
          0);
    comments.erase(0, longest_comment);
  }
  check(zip_close(archive.get()) == 0);
  std::ignore = archive.release();
}

}  // namespace pairgrad::io
