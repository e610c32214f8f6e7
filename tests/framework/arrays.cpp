#include <pairgrad/framework/io/formats.hpp>

#include "tests/support.hpp"

namespace {

Tensor standard() { return pg::reshape(pg::arange(24), {2, 3, 4}) - 5; }

fs::path sample(const std::string& name) { return test_data() / "arrays" / name; }

std::string safetensors(const std::string& header, const std::string& data) {
  return pg::io::little_endian(header.size(), 8) + header + data;
}

std::string npy(const std::string& type, const std::string& shape, const std::string& data) {
  const std::string header = "{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + ", }\n";
  return std::string(pg::io::npy_magic) + pg::io::little_endian(1, 2) + pg::io::little_endian(header.size(), 2) +
         header + data;
}

}  // namespace

TEST_CASE("files from NumPy and PyTorch load to their values") {
  const std::map<std::string, DType> types{{"float16", DType::float32},
                                           {"float32", DType::float32},
                                           {"float64", DType::float64},
                                           {"int8", DType::int64},
                                           {"int64", DType::int64}};
  for (const auto& [name, dtype] : types)
    CHECK(same_bits(pg::load_array(sample(name + ".npy")), pg::cast(standard(), dtype)));
  for (const char* name : {"big_endian.npy", "fortran_order.npy"})
    CHECK(deviation(pg::load_array(sample(name)), standard()) == 0);
  for (const char* name : {"stored.npz", "compressed.npz"}) {
    const pg::Arrays file = pg::load_arrays(sample(name));
    CHECK(deviation(file["a"], standard()) == 0);
    CHECK(same_bits(file["mask"], standard() > 0));
    CHECK(deviation(file["scalar"], pg::tensor(2.5)) == 0);
    CHECK(file["empty"].shape() == Shape{0, 3});
    CHECK_ERROR(file["b"], "it has: a, empty, mask, scalar");
    CHECK_ERROR(pg::load_array(sample(name)), "holds 4 arrays");
  }
  const pg::Arrays mixed = pg::load_arrays(sample("mixed.safetensors"));
  CHECK(mixed.tensors.size() == 6);
  for (const auto& [name, x] : mixed.tensors)
    CHECK(deviation(x, x.dtype() == DType::boolean ? standard() > 0 : standard()) == 0);
}

TEST_CASE("unusual numbers and headers load exactly") {
  const std::string halves("\x01\x00\xff\x7b\x00\xfc\x00\x7e", 8);
  CHECK(deviation(pg::parse_arrays(npy("'<f2'", "(4L,)", halves))["array"] * 0x1p24,
                  pg::tensor({1.0, 65504 * 0x1p24, -infinity, not_a_number})) == 0);
  CHECK(pg::parse_arrays(npy("'<f2'", "(4,)", halves))["array"].at({0}) == 0x1p-24);
  CHECK(pg::parse_arrays(npy("'<V2'", "()", "\x20\xc0"))["array"].item() == -2.5);
  CHECK(pg::parse_arrays(npy("'>u2'", "()", "\xff\x01"))["array"].item() == 0xff01);
  CHECK(pg::parse_arrays(npy("'>i2'", "()", "\xff\x01"))["array"].item() == -255);
  CHECK(same_bits(pg::parse_arrays(npy("'|b1'", "()", "\x02"))["array"], pg::tensor(true)));
  const std::string unaligned =
      R"({"b":{"dtype":"U8","shape":[],"data_offsets":[0,1]},"f":{"dtype":"F64","shape":[1],"data_offsets":[1,9]}})";
  CHECK(pg::parse_arrays(
            safetensors(unaligned, "\x07" + pg::io::little_endian(std::bit_cast<std::uint64_t>(0.1), 8)))["f"]
            .item() == 0.1);
}

TEST_CASE("what cannot be loaded is refused with its cause") {
  const std::map<std::string, std::string> files{
      {"refuse_complex.npy", "complex numbers"},  {"refuse_object.npy", "astype"},
      {"refuse_truncated.npy", "truncated"},      {"refuse_pickle.pt", "pairgrad convert"},
      {"absent.npy", "absent.npy: No such file"}, {".", "directory"}};
  for (const auto& file : files) CHECK_ERROR(pg::load_arrays(sample(file.first)), file.second);

  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return R"({"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  const std::string eight(8, 'x');
  const std::map<std::string, std::string> contents{
      {"", "empty"},
      {"version https://git-lfs", "not an .npy, .npz or safetensors file"},
      {"\x80\x04 a plain pickle", "pickle"},
      {npy("[('x', '<f4')]", "(2,)", eight), "structured"},
      {npy("'<U2'", "(1,)", eight), "<U2"},
      {npy("'<u8'", "(1,)", std::string(8, '\xff')), "does not fit in int64"},
      {npy("'<f4'", "(1000000000000,)", eight), "truncated"},
      {npy("'<f4'", "(1,)", eight), "needs 4 bytes, but there are 8"},
      {npy("'<f4'", "(-2,)", eight), "whole number"},
      {safetensors("{\"a\":" + entry("[3]", "[0,8]") + "}", eight), "a: shape [3] needs 12 bytes"},
      {safetensors("{\"a\":" + entry("[3]", "[0,12]") + "}", eight), "truncated"},
      {safetensors("{\"a\":" + entry("[1]", "[0,4]") + "}", eight), "end at byte 4"},
      {safetensors("{\"a\":" + entry("[2]", "[0,8]") + ",\"b\":" + entry("[1]", "[4,8]") + "}", eight), "overlap"},
      {safetensors("{\"a\":" + entry("[2.5]", "[0,8]") + "}", eight), "whole number"},
      {pg::io::little_endian(Index{1} << 40, 8) + "{}", "more than the file holds"}};
  for (const auto& content : contents) CHECK_ERROR(pg::parse_arrays(content.first), content.second);
}

TEST_CASE("no truncation loads, and no flipped bit in an archive changes a value") {
  for (const char* name : {"float32.npy", "mixed.safetensors", "stored.npz", "compressed.npz"}) {
    const std::string bytes = read_text(sample(name));
    const pg::NamedTensors whole = pg::parse_arrays(bytes).tensors;
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      INFO(std::string(name), " at byte ", at);
      CHECK(error_of([&] { pg::parse_arrays(bytes.substr(0, at)); }) != "no error");
      if (!std::string_view(name).ends_with("npz")) continue;
      std::string flipped = bytes;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
      // A few bytes, such as the dates, mean nothing to a reader.
      error_of([&] { CHECK(same_bits(pg::parse_arrays(flipped).tensors, whole)); });
    }
  }
}

TEST_CASE("a file past the limit is refused before it is unpacked") {
  CHECK_ERROR(pg::load_arrays(sample("float64.npy"), {.most_bytes = 100}), "past the limit of 100");
  CHECK_ERROR(pg::load_arrays(sample("int8.npy"), {.most_bytes = 160}), "past the limit of 160");
  CHECK_ERROR(pg::load_arrays(test_data() / "zeros.npz", {.most_bytes = 100'000}), "expands to 4000128 bytes");
  CHECK(pg::load_array(test_data() / "zeros.npz").size() == 1'000'000);
}

TEST_CASE("every type and layout survives saving in every format") {
  const TemporaryFolder folder;
  const pg::NamedTensors tensors{{"a/é \"b\"", pg::transpose(standard() * 0.1)},
                                 {"bool", standard() > 0},
                                 {"whole", pg::arange(3)},
                                 {"scalar", pg::tensor(0.1, DType::float64)},
                                 {"empty", pg::zeros({0, 3})}};
  for (const char* name : {"all.npz", "all.safetensors", "ALL.NPZ"}) {
    pg::save_arrays(folder / name, tensors);
    CHECK(same_bits(pg::load_arrays(folder / name).tensors, tensors));
  }
  for (const auto& [name, x] : tensors) {
    pg::save_array(folder / "one.npy", x);
    CHECK(same_bits(pg::load_array(folder / "one.npy"), x));
  }
  const pg::Metadata notes{{"note", "a\n\"é\""}, {"long", std::string(100'000, 'x')}};
  for (const char* name : {"noted.safetensors", "noted.npz"}) {
    pg::save_arrays(folder / name, tensors, notes);
    CHECK(pg::load_arrays(folder / name).metadata == notes);
  }

  pg::save_array(folder / "as_numpy.npy", pg::cast(standard(), DType::float32));
  CHECK(read_text(folder / "as_numpy.npy") == read_text(sample("float32.npy")));
  CHECK_ERROR(pg::save_arrays(folder / "all.pt", tensors), "must end in");
  CHECK_ERROR(pg::save_arrays(folder / "all.npy", tensors), "holds one array");
  CHECK_ERROR(pg::save_arrays(folder / "one.npy", {{"a", standard()}}, notes), "metadata");
  CHECK_ERROR(pg::save_arrays(folder / "absent/all.npz", tensors), "No such file or directory");
}

TEST_CASE("large strided tensors are saved whole") {
  const TemporaryFolder folder;
  pg::Rng rng(0);
  const pg::NamedTensors tensors{{"wide", pg::transpose(pg::randn({300'001, 3}, rng))},
                                 {"tall", pg::permute(pg::randn({7, 301, 211}, rng), {2, 0, 1})}};
  for (const char* name : {"large.npz", "large.safetensors"}) {
    pg::save_arrays(folder / name, tensors);
    CHECK(same_bits(pg::load_arrays(folder / name).tensors, tensors));
  }
}

TEST_CASE("a part of a huge file is read by itself") {
  const TemporaryFolder folder;
  constexpr Index huge = Index{1} << 40;
  const std::string header = fmt::format(
      R"({{"norm/scale":{{"dtype":"F32","shape":[1],"data_offsets":[0,4]}},"rest":{{"dtype":"U8","shape":[{}],"data_offsets":[4,{}]}}}})",
      huge, huge + 4);
  const fs::path file = folder / "sparse.safetensors";
  pg::replace_file(file, safetensors(header, pg::io::little_endian(std::bit_cast<std::uint32_t>(2.5F), 4)));
  fs::resize_file(file, fs::file_size(file) + huge);
  pg::LayerNorm norm(1, {.offset = false});
  pg::load_weights(norm, file, {.part = "norm"});
  CHECK(norm.scale.value().item() == 2.5);
  CHECK(error_of([&] { pg::import_pytorch(norm, file, {.prefix = "norm"}); }) == "no error");
  CHECK_ERROR(pg::load_arrays(file), "past the limit");
}
