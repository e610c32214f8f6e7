
#include "tests/support.hpp"

#ifdef PAIRGRAD_LINUX
#include <sched.h>
#endif

namespace {

// Each size is rows, depth and columns. The factors are tried in both types, row-major and column-major.
void check_exact_products(const std::vector<std::array<Index, 3>>& sizes, pg::Rng& rng) {
  for (const auto& [rows, depth, columns] : sizes) {
    // Small whole numbers, whose products are exact. One more product, with a vector, checks every element cheaply.
    const Tensor a = pg::randint({rows, depth}, 7, rng) - 3;
    const Tensor b = pg::randint({depth, columns}, 7, rng) - 3;
    const Tensor bias = pg::randint({columns}, 7, rng);
    const Tensor probe = pg::randint({columns}, 1000, rng) + 1;
    const Tensor expected = pg::sum(a * pg::sum(b * probe, 1), 1) + pg::sum(bias * probe);
    for (const DType dtype : float_types) {
      const auto laid_out = [&](const Tensor& x, bool turned) {
        return turned ? pg::transpose(pg::contiguous(pg::transpose(pg::cast(x, dtype)))) : pg::cast(x, dtype);
      };
      for (const auto& [turns_a, turns_b] : {std::pair{false, false}, {false, true}, {true, true}}) {
        const Tensor product = pg::linear(laid_out(a, turns_a), laid_out(b, turns_b), pg::cast(bias, dtype));
        CHECK(same_bits(pg::sum(pg::cast(product, DType::int64) * probe, 1), expected));
      }
    }
  }
}

}  // namespace

TEST_CASE("products are right at every edge of the register tiles, and where BLAS takes over") {
  MESSAGE("instruction set: ", pg::instruction_set());
  pg::Rng rng(0);
  std::vector<std::array<Index, 3>> sizes{{330, 340, 350}, {70, 6500, 70}, {700, 515, 3}, {400, 500, 130}};
  for (Index rows = 1; rows <= 15; ++rows) {
    for (Index columns = 1; columns <= 70; columns += 1 + rng.below(4))
      sizes.push_back({rows, 1 + rng.below(40), columns});
  }
  const Threads one(1);
  check_exact_products(sizes, rng);
}

TEST_CASE("large weights give exact products, whichever side the threads share") {
  pg::Rng rng(0);
  // Sides below 64 keep BLAS out.
  std::vector<std::array<Index, 3>> sizes{{63, 2000, 70}, {1, 1100, 1030}};
  for (Index rows = 5; rows <= 24; ++rows) sizes.push_back({rows, 515, 410});
  const Threads two(2);
  check_exact_products(sizes, rng);
}

TEST_CASE("weights stored as [out, in] get their gradient in that layout") {
  pg::Rng rng(0);
  const auto whole_numbers = [&](const Shape& shape) {
    return pg::compute(pg::cast(pg::randint(shape, 5, rng) - 2, DType::float32));
  };
  for (const Index rows : {5, 3000}) {
    const Tensor x = whole_numbers({rows, 300}), cotangent = whole_numbers({rows, 230}),
                 stored = whole_numbers({230, 300});
    pg::Tape tape;
    const Tensor input = tape.watch(x), weights = tape.watch(stored), turned = pg::transpose(weights);
    const Tensor twice = pg::linear(input, turned) + pg::linear(2 * input, turned);
    const Tensor gradient = pg::stop_gradient(tape.backward(twice, cotangent)[weights]);
    if (rows == 5) CHECK(pg::kernels::is_contiguous(gradient));  // A plan in tiles chooses its own layout.
    CHECK(deviation(gradient, 3 * pg::einsum("ro,ri->oi", cotangent, x)) == 0);
  }
}

TEST_CASE("BLAS gets no size or stride that its int cannot hold") {
  using Matrix = pg::kernels::Matrix<float>;
  constexpr Index huge = Index{1} << 31;
  const Matrix fitting{nullptr, 64, 64, 64, 1};
  for (const Matrix& a : {Matrix{nullptr, huge, 64, 64, 1}, {nullptr, 64, 64, huge, 1}, {nullptr, 64, 64, 0, 1}})
    CHECK(!pg::kernels::multiply_by_blas(a, fitting, fitting, {}));
}

TEST_CASE("a layer's weights, packed once for all its tiles, give exact products both ways") {
  pg::Rng rng(0);
  for (const DType dtype : float_types) {
    for (const auto& [in, out] : {std::pair{1, 1}, {7, 33}, {64, 64}, {300, 70}}) {
      const auto whole_numbers = [&](const Shape& shape) { return pg::cast(pg::randint(shape, 5, rng) - 2, dtype); };
      const Index rows = 40'001 / in + 4 * out;
      const Tensor x = pg::transpose(whole_numbers({in, rows}));
      const Tensor weights = whole_numbers({in, out});
      const Tensor bias = whole_numbers({out});
      const Tensor cotangent = whole_numbers({rows, out});
      const auto twice = [&](const Tensor& v) {
        return (pg::linear(v, weights, bias) + pg::linear(v, weights)) * cotangent;
      };
      const auto by_einsum = [&](const Tensor& v) {
        return (2 * pg::einsum("ri,io->ro", v, weights) + bias) * cotangent;
      };
      CHECK(deviation(twice(x), by_einsum(x)) == 0);
      CHECK(deviation(gradient_of(twice, pg::contiguous(x)), gradient_of(by_einsum, x)) == 0);
    }
  }
}

TEST_CASE("a container's limits are read from either version of cgroups") {
  const TemporaryFolder root;
  const auto write = [&](const std::string& name, std::string_view text) {
    fs::create_directories((root / name).parent_path());
    pg::replace_file(root / name, text);
  };
  CHECK(pg::kernels::cgroup_limits(root.path()).cores > 1024);

  write("proc/self/cgroup", "0::/jobs/mine\n");
  write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/jobs/mine/memory.max", "1000\n");
  CHECK(pg::kernels::cgroup_limits(root.path()).cores == 3);
  CHECK(pg::kernels::cgroup_limits(root.path()).memory == 1000);

  write("proc/self/cgroup", "4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/memory/docker/abc/memory.limit_in_bytes", "2000\n");
  CHECK(pg::kernels::cgroup_limits(root.path()).cores == 1);
  CHECK(pg::kernels::cgroup_limits(root.path()).memory == 2000);

  write("proc/self/cgroup", "4:cpuacct,cpu:/\n0::/jobs/mine\n");
  write("sys/fs/cgroup/jobs/memory.high", "700\n");
  CHECK(pg::kernels::cgroup_limits(root.path()).cores == 1);
  CHECK(pg::kernels::cgroup_limits(root.path()).memory == 700);
}

#ifdef PAIRGRAD_LINUX
TEST_CASE("the available cores honour CPU affinity") {
  cpu_set_t before;
  cpu_set_t one{};
  REQUIRE(sched_getaffinity(0, sizeof before, &before) == 0);
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  CHECK(pg::available_cores() == 1);
  sched_setaffinity(0, sizeof before, &before);
}
#endif
