// Living within a machine's limits, and beside a program that has settings of its own.
#include <dlfcn.h>
#include <sys/resource.h>

#include <fstream>

#include "tests/support.hpp"

namespace {

constexpr Index mebibyte = 1 << 20;

// A line of /proc/self/status, in bytes.
Index status(const std::string& name) {
  std::ifstream lines("/proc/self/status");
  Index kibibytes = 0;
  for (std::string word; lines >> word && word != name + ':';) continue;
  lines >> kibibytes;
  return 1024 * kibibytes;
}

// The error of `work`, with a limit set a little above what the process has now.
[[maybe_unused]] std::string error_within(int resource, const char* usage, Index room,
                                          const std::function<void()>& work) {
  pg::release_cached_memory();
  rlimit usual{};
  getrlimit(resource, &usual);
  const rlimit tight{static_cast<rlim_t>(status(usage) + room), usual.rlim_max};
  setrlimit(resource, &tight);
  std::string error = error_of(work);
  setrlimit(resource, &usual);
  return error;
}

}  // namespace

TEST_SUITE_BEGIN("host");

TEST_CASE("attention's dropout and causal mask, and logic on bools, take little beyond their results") {
  pg::Rng rng(0);
  constexpr Index length = 4000;
  const pg::SelfAttention attention({.channels = 8, .heads = 2, .causal = true}, rng);
  const Tensor x = pg::randn({length, 8}, rng);
  const Tensor present = pg::arange(length) < 3900;
  const pg::TilingScope scope({.lean_above_bytes = 0});
  CHECK(peak_bytes([&] { gradient_of([&](auto& v) { return attention(v, present, &rng); }, x); }) <
        2 * length * length);
  const Tensor flags = pg::ones({length, length}, DType::boolean);
  CHECK(peak_bytes([&] { pg::compute(flags && flags); }) < 1.6 * length * length);
  CHECK(peak_bytes([&] { pg::compute(!flags || flags); }) < 1.6 * length * length);
}

TEST_CASE("a large product leaves the program's thread settings as they were") {
  const auto set = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "openblas_set_num_threads"));
  const auto get = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "openblas_get_num_threads"));
  REQUIRE((set && get));
  const int usual = get();
  set(2);
  const Tensor x = pg::ones({700, 700});
  CHECK(pg::matmul(x, x).at({0, 0}) == 700);
  CHECK(get() == 2);
  set(usual);
}

// The sanitizers keep memory of their own.
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_CASE("work that does not fit in the memory is refused, and smaller work still runs") {
  const Tensor x = pg::ones({700, 700});
  for (const auto& [resource, usage] : {std::pair{RLIMIT_RSS, "VmRSS"}, {RLIMIT_AS, "VmSize"}}) {
    for (const Index piece : {Index{1000}, 10 * mebibyte}) {
      const std::string error = error_within(resource, usage, 150 * mebibyte, [&] {
        std::vector<Tensor> kept;
        while (std::ssize(kept) * piece < 150 * mebibyte) kept.push_back(pg::ones({piece}));
      });
      CHECK_MENTIONS(error, fmt::format("out of memory: {:.3f} MiB more", 4.0 * static_cast<double>(piece) / mebibyte));
      CHECK_MENTIONS(error, "lower the length");
    }
    const Threads many(5);
    CHECK(error_within(resource, usage, 80 * mebibyte, [&] {
            CHECK(pg::matmul(x, x).at({0, 0}) == 700);
          }) == "no error");
  }
}

TEST_CASE("saving a tensor takes only a small buffer") {
  const TemporaryFolder folder;
  const Tensor x = pg::ones({4000, 4000});
  for (const char* name : {"x.npy", "x.npz", "x.safetensors"}) {
    for (const Tensor& saved : {x, pg::transpose(x)}) {
      CHECK(error_within(RLIMIT_AS, "VmSize", 40 * mebibyte, [&] { pg::save_array(folder / name, saved); }) ==
            "no error");
    }
  }
}
#endif

TEST_SUITE_END();
