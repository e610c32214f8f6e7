// pairgrad._core: runs a formula forward and backward on tensors that come and go by DLPack.
#include <dlfcn.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "../framework/autodiff/tape.hpp"
#include "../framework/kernels/routines.hpp"
#include "../framework/ops.hpp"
#include "../framework/planner/tiling.hpp"
#include "../framework/runtime/memory.hpp"
#include "../framework/runtime/threads.hpp"
#include "../framework/transforms/derivatives.hpp"
#include "../version.hpp"
#include "modules.hpp"
#include "operations.hpp"

namespace nb = nanobind;

namespace pairgrad::python {
namespace {

using kernels::Array;
using Foreign = nb::ndarray<nb::ro, nb::device::cpu>;
using Exported = nb::ndarray<nb::pytorch>;

// PyTorch's types, in the order of DType.
const std::array foreign_types{nb::dtype<bool>(), nb::dtype<std::int64_t>(), nb::dtype<float>(), nb::dtype<double>()};

// Kernels write over memory that has one owner, so whoever borrows keeps the array for as long as it is in use.
Array borrowed(const Foreign& x) {
  const auto* type = std::find(foreign_types.begin(), foreign_types.end(), x.dtype());
  require(type != foreign_types.end(), "a tensor is not bool, int64, float32 or float64");
  const auto dtype = static_cast<DType>(type - foreign_types.begin());
  const Shape shape(x.shape_ptr(), x.shape_ptr() + x.ndim());
  if (shape.elements() == 0) return kernels::empty(shape, dtype);
  auto* first = static_cast<std::byte*>(const_cast<void*>(x.data()));
  return {{first, [owner = x](std::byte* /*unused*/) {}}, shape, {x.stride_ptr(), x.stride_ptr() + x.ndim()}, dtype};
}

// Row-major memory that nothing else sees, since PyTorch may write to it.
Array owned(Tensor x) {
  Array values = std::move(x).release();
  if (kernels::is_writable(values) && reinterpret_cast<std::uintptr_t>(values.memory.get()) % 64 == 0) return values;
  Array copy = kernels::empty(values.shape, values.dtype);
  kernels::copy(values, copy);
  return copy;
}

// An undefined array becomes None.
std::vector<std::optional<Exported>> exported(const std::vector<Array>& arrays) {
  std::vector<std::optional<Exported>> tensors(arrays.size());
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const Array& x = arrays[i];
    if (!x.defined()) continue;
    const nb::capsule owner(new Array(x), [](void* held) noexcept { delete static_cast<Array*>(held); });
    const std::vector<std::size_t> shape(x.shape.begin(), x.shape.end());
    tensors[i].emplace(x.memory.get(), shape.size(), shape.data(), owner, nullptr,
                       foreign_types.at(static_cast<std::size_t>(x.dtype)));
  }
  return tensors;
}

// Every OpenMP runtime has GCC's entry point. It is looked up as the loader did it for `library`: first in the global
// scope, where a preloaded runtime is, and then among the libraries that `library` has loaded.
void use_openmp_of(const std::string& library) {
  const auto find = [&](const char* name) {
    void* const global = dlsym(RTLD_DEFAULT, name);
    return global ? global : dlsym(dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD), name);
  };
  using Work = const std::function<void(int)>;
  static const auto parallel =
      reinterpret_cast<void (*)(void (*)(Work*), Work*, unsigned, unsigned)>(find("GOMP_parallel"));
  static const auto number = reinterpret_cast<int (*)()>(find("omp_get_thread_num"));
  if (!parallel || !number) return;
  kernels::work_on([](Work& work) { parallel([](Work* each) { (*each)(number()); }, &work, threads(), 0); });
}

// One forward pass, and what its backward pass needs. Its tape is current only while it runs, so many can be open.
class Pass {
 public:
  Pass() = default;
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() { held_by_all -= held_; }

  auto forward(const detail::ListFunction& formula, const std::vector<Foreign>& given,
               const std::vector<bool>& wanted) {
    for (const Foreign& x : given) borrowed_.push_back(borrowed(x));
    std::vector<Array> results;
    {
      const nb::gil_scoped_release unlocked;
      for (Tensor& x : run(formula, wanted)) results.push_back(owned(std::move(x)));
    }
    return exported(results);
  }

  // The gradients of what was wanted. None stands for zeros, in both directions.
  auto backward(const std::vector<std::optional<Foreign>>& cotangents) {
    std::vector<Array> results;
    for (const std::optional<Foreign>& x : cotangents) cotangents_.push_back(x ? borrowed(*x) : Array{});
    {
      const nb::gil_scoped_release unlocked;
      Tensors found;
      {
        const Gradients gradients = tape_.value().backward(root_);
        for (const Tensor& x : watched_) found.push_back(gradients.contains(x) ? gradients[x] : Tensor{});
      }
      for (Tensor& x : found) results.push_back(x.defined() ? owned(std::move(x)) : Array{});
    }
    return exported(results);
  }

 private:
  Tensors run(const detail::ListFunction& formula, const std::vector<bool>& wanted) {
    const Override own_tape(context().recording, nullptr);
    const TilingScope budget({.lean_above_bytes = Tiling{}.lean_above_bytes - held_by_all});
    if (std::count(wanted.begin(), wanted.end(), true) > 0) tape_.emplace();
    Tensors inputs(borrowed_.begin(), borrowed_.end());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (wanted.at(i)) watched_.push_back(tape_->watch(inputs[i]));
    }
    Tensors outputs = formula(inputs);
    for (Tensor& x : outputs) x = x.is_deferred() ? contiguous(x) : x;
    compute(outputs);
    if (!tape_) return outputs;
    held_by_all += held_ = held_bytes(tape_->recording());

    // A tape starts from one number, so one stands for all the outputs.
    Tensors roots = outputs;
    root_ = zeros({});
    roots.push_back(tape_->watch(root_));
    record_many("outputs", {&root_, 1}, roots, [this](std::span<Tensor> /*grads*/, InputGradients& to) {
      for (std::size_t i = 0; i < cotangents_.size(); ++i) {
        if (cotangents_[i].defined()) to.add(i, cotangents_[i]);
      }
    });
    return outputs;
  }

  // A deep model has a pass for each block. Together they keep no more results than one tape would.
  static inline std::atomic<Index> held_by_all = 0;
  Index held_ = 0;
  std::vector<Array> borrowed_, cotangents_;
  std::optional<Tape> tape_;
  Tensors watched_;
  Tensor root_;
};

// An input may be absent, and so may an output, which is then left out.
Tensors call_module(const Formula& formula, const Tensors& weights, const std::vector<std::optional<Tensor>>& given,
                    std::optional<std::uint64_t> seed) {
  Tensors inputs;
  for (const std::optional<Tensor>& x : given) inputs.push_back(x.value_or(Tensor{}));
  Rng rng(seed.value_or(0));
  Tensors outputs = formula.run(weights, inputs, seed ? &rng : nullptr);
  std::erase_if(outputs, [](const Tensor& x) { return !x.defined(); });
  return outputs;
}

}  // namespace
}  // namespace pairgrad::python

NB_MODULE(_core, m) {
  using namespace pairgrad;
  using namespace pairgrad::python;
  nb::set_leak_warnings(false);  // PyTorch's graphs may outlive the interpreter.
  m.attr("Error") = nb::steal(PyErr_NewException("pairgrad.Error", PyExc_RuntimeError, nullptr));
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {  // Without the places in the C++ source
          const std::string message = error.what();
          PyErr_SetString(static_cast<PyObject*>(type), message.substr(0, message.find(" (called at ")).c_str());
        }
      },
      m.attr("Error").ptr());
  m.attr("version") = version;
  m.def("set_threads", set_threads);
  m.def("use_openmp_of", use_openmp_of);
  m.def("instruction_set", instruction_set);
  m.def("release_cached_memory", release_cached_memory);
  bind_operations(m);
  m.def(
      "vjp",
      [](const detail::ListFunction& f, const Tensors& x, const Tensors& cotangents) {
        return detail::vjp(f, x, cotangents).second;
      },
      Unlocked());

  nb::class_<Formula>(m, "Formula")
      .def("__init__",
           [](Formula* self, const std::string& kind, Options options, std::uint64_t seed) {
             Rng rng(seed);
             new (self) Formula(formula_of(kind, std::move(options), rng));
           })
      .def("__call__", call_module, nb::arg(), nb::arg(), nb::arg().none(), Unlocked())
      .def_ro("settings", &Formula::settings)
      .def("take_weights", [](Formula& self) {
        std::vector<std::pair<std::string, std::optional<Exported>>> weights;
        for (auto& [path, x] : std::exchange(self.initial_weights, {}))
          weights.emplace_back(path, exported({owned(std::move(x))})[0]);
        return weights;
      });
  nb::class_<Pass>(m, "Pass").def(nb::init<>()).def("forward", &Pass::forward).def("backward", &Pass::backward);
}
