// Living within a machine's limits, and beside a program that has settings of its own.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <fstream>
#include <sstream>

#include "tests/examples/process.hpp"

namespace {

int flock_error = 0;

[[maybe_unused]] constexpr Index mebibyte = 1 << 20;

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

// Stands in for the C library's, so that a test can play a file system that has no locks.
extern "C" int flock(int file, int operation) {
  if (flock_error == 0) return reinterpret_cast<int (*)(int, int)>(dlsym(RTLD_NEXT, "flock"))(file, operation);
  errno = flock_error;
  return -1;
}

TEST_SUITE_BEGIN("host");

TEST_CASE("a file system without locks still trains, but a lock that is held or fails stops the run") {
  const auto error_when = [](int code) {
    const TemporaryFolder folder;
    pg::LayerNorm model(2);
    pg::SGD sgd(model);
    const auto loss = [&](Index, pg::Rng&) { return pg::sum(model.offset); };
    flock_error = code;
    std::string error = error_of([&] {
      CHECK(pg::train(model, sgd, loss, {.out = folder.path(), .steps = 2, .show_progress = false}).size() == 2);
    });
    flock_error = 0;
    return error;
  };
  for (const int code : {ENOSYS, ENOLCK, EOPNOTSUPP, 524}) CHECK(error_when(code) == "no error");
  CHECK_MENTIONS(error_when(EWOULDBLOCK), "another process is training");
  CHECK_MENTIONS(error_when(EACCES), "cannot lock");
}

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
#if defined(PAIRGRAD_LINUX) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_CASE("work that does not fit in the memory is refused, and smaller work still runs") {
  const Tensor x = pg::ones({700, 700});
  for (const auto& [resource, usage] : {std::pair{RLIMIT_RSS, "RssAnon"}, {RLIMIT_AS, "VmSize"}}) {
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

TEST_CASE("the pages of a mapped file do not count as memory in use") {
  const TemporaryFolder folder;
  constexpr Index size = 200 * mebibyte;
  const pg::File file = pg::open_file(folder / "data", "w+");
  fs::resize_file(folder / "data", size);
  CHECK(error_within(RLIMIT_RSS, "VmRSS", 150 * mebibyte, [&] {
          void* pages = mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, fileno(file.get()), 0);
          const std::shared_ptr<void> mapping(pages, [&](void* start) { munmap(start, size); });
          REQUIRE(status("VmRSS") > status("RssAnon") + size);
          CHECK(pg::ones({10 * mebibyte}).at({0}) == 1);
        }) == "no error");
}

#ifdef PAIRGRAD_FRESH_PROCESS
// The two numbers that tests/host/fresh_process.cpp prints, when a shell starts it between these words.
static std::array<int, 2> fresh_process(const std::string& before, const std::string& after = "") {
  const std::string script = fmt::format(R"(OPENBLAS_NUM_THREADS=1 {} "$0" {})", before, after);
  const Outcome outcome = Process({"/bin/sh", "-c", script, PAIRGRAD_FRESH_PROCESS}).finish();
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  std::array<int, 2> numbers{};
  std::istringstream(outcome.out) >> numbers[0] >> numbers[1];
  return numbers;
}

TEST_CASE("under ulimit -v all threads work, and more room always holds more tensors") {
  for (int room = 40, before = 0; room < 700; room += 20) {
    const auto [threads, held] = fresh_process("", std::to_string(room));
    INFO(room);
    CHECK(threads == 5);
    CHECK(held > std::exchange(before, held));
  }
}

TEST_CASE("OpenMP's binding of the first thread costs no cores, and real restrictions hold") {
  const std::array all = fresh_process("");
  for (const char* setting : {"OMP_PROC_BIND=true", "OMP_PROC_BIND=spread OMP_PLACES=threads", "OMP_PLACES=cores"}) {
    const auto [threads, cores] = fresh_process(setting);
    INFO(std::string(setting));
    CHECK(threads == all[0]);
    if (threads > 1) CHECK(cores == all[1]);  // A container's quota may allow only the bound thread.
  }
  const int core = sched_getcpu();
  for (const std::string& setting : {std::string("OMP_PROC_BIND=false"), std::string("OMP_PROC_BIND=true"),
                                     fmt::format("GOMP_CPU_AFFINITY={},{}", core, core ^ 1)})
    CHECK_MESSAGE(fresh_process(fmt::format("{} taskset -c {}", setting, core)) == (std::array{1, 1}), setting);
}
#endif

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
