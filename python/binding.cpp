// pairgrad._core: runs a module forward and backward on tensors that come and go by DLPack.
#include <dlfcn.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "../framework/autodiff/tape.hpp"
#include "../framework/kernels/routines.hpp"
#include "../framework/ops.hpp"
#include "../framework/runtime/memory.hpp"
#include "../framework/runtime/threads.hpp"
#include "../version.hpp"
#include "modules.hpp"

namespace nb = nanobind;

namespace pairgrad::python {
namespace {

using kernels::Array;
using Foreign = nb::ndarray<nb::ro, nb::device::cpu>;
using Exported = nb::ndarray<nb::pytorch>;

// Kernels write over memory that has one owner, so whoever borrows keeps the array for as long as it is in use.
Array borrowed(const Foreign& x) {
  require(x.dtype() == nb::dtype<float>() || x.dtype() == nb::dtype<double>(), "a tensor is not float32 or float64");
  const DType dtype = x.dtype() == nb::dtype<float>() ? DType::float32 : DType::float64;
  const Shape shape(x.shape_ptr(), x.shape_ptr() + x.ndim());
  if (shape.elements() == 0) return kernels::empty(shape, dtype);
  auto* first = static_cast<std::byte*>(const_cast<void*>(x.data()));
  return {{first, [](std::byte* /*unused*/) {}}, shape, {x.stride_ptr(), x.stride_ptr() + x.ndim()}, dtype};
}

// Row-major memory that nothing else sees, since PyTorch may write to it.
Array owned(Tensor x) {
  Array values = std::move(x).release();
  if (kernels::is_writable(values) && reinterpret_cast<std::uintptr_t>(values.memory.get()) % 64 == 0) return values;
  Array copy = kernels::empty(values.shape, values.dtype);
  kernels::copy(values, copy);
  return copy;
}

std::vector<Exported> exported(const std::vector<Array>& arrays) {
  std::vector<Exported> tensors;
  for (const Array& x : arrays) {
    const nb::capsule owner(new Array(x), [](void* held) noexcept { delete static_cast<Array*>(held); });
    const std::vector<std::size_t> shape(x.shape.begin(), x.shape.end());
    tensors.emplace_back(x.memory.get(), shape.size(), shape.data(), owner, nullptr,
                         x.dtype == DType::float32 ? nb::dtype<float>() : nb::dtype<double>());
  }
  return tensors;
}

// Every OpenMP runtime has GCC's entry point. It is looked up among the libraries that `library` has loaded.
void use_openmp_of(const std::string& library) {
  static void* const handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  using Work = const std::function<void(int)>;
  static const auto parallel =
      reinterpret_cast<void (*)(void (*)(Work*), Work*, unsigned, unsigned)>(dlsym(handle, "GOMP_parallel"));
  static const auto number = reinterpret_cast<int (*)()>(dlsym(handle, "omp_get_thread_num"));
  if (!parallel || !number) return;
  kernels::work_on([](Work& work) { parallel([](Work* each) { (*each)(number()); }, &work, threads(), 0); });
}

// One forward pass, and what its backward pass needs. Its tape is current only while it runs, so many can be open.
class Pass {
 public:
  // `given` is the inputs that are `present`, and then the weights.
  std::vector<Exported> forward(const Formula& formula, std::vector<Foreign> given, const std::vector<bool>& present,
                                const std::vector<bool>& wanted, std::optional<std::uint64_t> seed) {
    given_ = std::move(given);
    for (const Foreign& x : given_) borrowed_.push_back(borrowed(x));
    std::vector<Array> results;
    {
      const nb::gil_scoped_release unlocked;
      for (Tensor& x : run(formula, present, wanted, seed)) results.push_back(owned(std::move(x)));
    }
    return exported(results);
  }

  // The gradients of what was wanted.
  std::vector<Exported> backward(const std::vector<Foreign>& cotangents) {
    std::vector<Array> results;
    for (const Foreign& x : cotangents) cotangents_.push_back(borrowed(x));
    {
      const nb::gil_scoped_release unlocked;
      Tensors found;
      {
        const Gradients gradients = tape_.value().backward(root_);
        for (const Tensor& x : watched_) found.push_back(gradients[x]);
        for (const Parameter& parameter : trained_) found.push_back(gradients[parameter]);
      }
      for (Tensor& x : found) results.push_back(owned(std::move(x)));
    }
    return exported(results);
  }

 private:
  Tensors run(const Formula& formula, const std::vector<bool>& present, const std::vector<bool>& wanted,
              std::optional<std::uint64_t> seed) {
    const Override own_tape(context().recording, nullptr);
    if (std::count(wanted.begin(), wanted.end(), true) > 0) tape_.emplace();
    std::size_t next = 0;
    Tensors inputs;
    for (const bool is_present : present) {
      inputs.push_back(is_present ? Tensor(borrowed_.at(next)) : Tensor{});
      if (is_present && wanted.at(next++)) watched_.push_back(tape_->watch(inputs.back()));
    }
    std::vector<Parameter> parameters;
    for (; next < borrowed_.size(); ++next) {
      parameters.emplace_back(borrowed_[next]).set_frozen(!wanted.at(next));
      if (wanted[next]) trained_.push_back(parameters.back());
    }
    Rng rng(seed.value_or(0));
    Tensors outputs = formula.run(parameters, inputs, seed ? &rng : nullptr);
    std::erase_if(outputs, [](const Tensor& x) { return !x.defined(); });
    for (Tensor& x : outputs) x = x.is_deferred() ? contiguous(x) : x;
    compute(outputs);
    if (!tape_) return outputs;

    // A tape starts from one number, so one stands for all the outputs.
    Tensors roots = outputs;
    root_ = zeros({});
    roots.push_back(tape_->watch(root_));
    record_many("outputs", {&root_, 1}, roots, [this](std::span<Tensor> /*grads*/, InputGradients& to) {
      for (std::size_t i = 0; i < cotangents_.size(); ++i) to.add(i, cotangents_[i]);
    });
    return outputs;
  }

  std::vector<Foreign> given_;
  std::vector<Array> borrowed_, cotangents_;
  std::optional<Tape> tape_;
  Tensors watched_;
  std::vector<Parameter> trained_;
  Tensor root_;
};

}  // namespace
}  // namespace pairgrad::python

NB_MODULE(_core, m) {
  using namespace pairgrad;
  using namespace pairgrad::python;
  nb::set_leak_warnings(false);  // PyTorch's graphs may outlive the interpreter.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {  // Without the places in the C++ source
      const std::string message = error.what();
      PyErr_SetString(PyExc_RuntimeError, message.substr(0, message.find(" (called at ")).c_str());
    }
  });
  m.attr("version") = version;
  m.def("set_threads", set_threads);
  m.def("use_openmp_of", use_openmp_of);
  m.def("instruction_set", instruction_set);
  m.def("release_cached_memory", release_cached_memory);

  nb::class_<Formula>(m, "Formula")
      .def("__init__",
           [](Formula* self, const std::string& kind, Options options, std::uint64_t seed) {
             Rng rng(seed);
             new (self) Formula(formula_of(kind, std::move(options), rng));
           })
      .def_ro("settings", &Formula::settings)
      .def("take_weights", [](Formula& self) {
        std::vector<std::pair<std::string, Exported>> weights;
        for (auto& [path, x] : std::exchange(self.initial_weights, {}))
          weights.emplace_back(path, exported({owned(std::move(x))})[0]);
        return weights;
      });
  nb::class_<Pass>(m, "Pass")
      .def(nb::init<>())
      .def("forward", &Pass::forward, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("backward", &Pass::backward);
}
