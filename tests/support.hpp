#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <filesystem>
#include <functional>
#include <limits>
#include <ostream>
#include <pairgrad/pairgrad.hpp>

namespace pg = pairgrad;
namespace fs = std::filesystem;
using pg::DType;
using pg::Index;
using pg::Shape;
using pg::Tensor;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr std::array float_types{DType::float32, DType::float64};

inline fs::path test_data() { return PAIRGRAD_TEST_DATA; }
inline double tolerance_for(DType dtype) { return dtype == DType::float64 ? 1e-10 : 1e-4; }

/// max|got - want| / max(1, max|want|). It is infinite if the shapes differ, or a NaN is in only one.
double deviation(const Tensor& got, const Tensor& want);
bool same_bits(const Tensor& a, const Tensor& b);
bool same_bits(const pg::NamedTensors& a, const pg::NamedTensors& b);
bool all_finite(const Tensor& x);

/// The message of the pairgrad::Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);
inline bool mentions(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

#define CHECK_MENTIONS(text, part)               \
  do {                                           \
    const std::string& said = (text);            \
    CHECK_MESSAGE(mentions(said, (part)), said); \
  } while (false)
#define CHECK_ERROR(expression, part) CHECK_MENTIONS(error_of([&] { (void)(expression); }), part)

/// The gradient of sum(function(x)).
Tensor gradient_of(const std::function<Tensor(const Tensor&)>& function, const Tensor& x);

/// Gives every parameter random values, so that nothing hides behind a zero weight.
template <class Module>
Module randomized(Module module, pg::Rng& rng) {
  for (const pg::Member& member : pg::Members(module))
    member.parameter->assign(0.4 * pg::randn_like(member.value(), rng));
  return module;
}

/// How far the memory that pairgrad holds grows during `work`. Freed blocks stay held, so this is the peak.
double peak_bytes(const std::function<void()>& work);

std::string read_text(const fs::path& path);

/// A new folder, removed with all that it holds at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { fs::remove_all(path_); }

  const fs::path& path() const { return path_; }
  fs::path operator/(const std::string& name) const { return path_ / name; }

 private:
  fs::path path_;
};

/// Counts the regions that run.
class Regions final : pg::planner::PlanObserver {
 public:
  int count = 0;

 private:
  void planned(const pg::planner::Region& /*region*/) override { ++count; }
};

/// Sets the number of threads until the end of the scope.
class Threads {
 public:
  explicit Threads(int count) { pg::set_threads(count); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { pg::set_threads(before_); }

 private:
  int before_ = pg::threads();
};
