#include "support.hpp"

#include <unistd.h>

#include <cstring>

double deviation(const Tensor& got, const Tensor& want) {
  if (got.shape() != want.shape()) return infinity;
  const std::vector<double> ours = got.to_vector();
  const std::vector<double> theirs = want.to_vector();
  double worst = 0;
  double scale = 1;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (std::isfinite(theirs[i])) scale = std::max(scale, std::abs(theirs[i]));
    if (ours[i] == theirs[i] || (std::isnan(ours[i]) && std::isnan(theirs[i]))) continue;
    if (!std::isfinite(ours[i] - theirs[i])) return infinity;
    worst = std::max(worst, std::abs(ours[i] - theirs[i]));
  }
  return worst / scale;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  return std::memcmp(pg::kernels::contiguous(a).memory.get(), pg::kernels::contiguous(b).memory.get(),
                     a.size() * pg::size_of(a.dtype())) == 0;
}

bool same_bits(const pg::NamedTensors& a, const pg::NamedTensors& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](auto& x, auto& y) { return x.first == y.first && same_bits(x.second, y.second); });
}

bool all_finite(const Tensor& x) {
  const std::vector<double> values = x.to_vector();
  return std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); });
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const pg::Error& error) {
    return error.what();
  }
  return "no error";
}

Tensor gradient_of(const std::function<Tensor(const Tensor&)>& function, const Tensor& x) {
  pg::Tape tape;
  const Tensor watched = tape.watch(x);
  return pg::stop_gradient(tape.backward(pg::sum(function(watched)))[watched]);
}

std::string read_text(const fs::path& path) { return pg::Bytes(path).read(0, Index{1} << 30); }

TemporaryFolder::TemporaryFolder()
    : path_(fs::temp_directory_path() / fmt::format("pairgrad-test-{}-{}", getpid(), pg::now())) {
  fs::create_directories(path_);
}

double peak_bytes(const std::function<void()>& work) {
  const Threads one(1);
  pg::release_cached_memory();
  const std::size_t before = pg::held_memory();
  work();
  return static_cast<double>(pg::held_memory() - before);
}
