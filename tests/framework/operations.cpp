#include "tests/framework/operation_table.hpp"

namespace {

enum class Layout { dense, column_major, spaced };

Tensor laid_out(const Tensor& x, Layout layout) {
  if (x.rank() == 0 || layout == Layout::dense) return x;
  if (layout == Layout::spaced) return pg::select(pg::stack({x, x}, -1), -1, 1);
  return pg::transpose(pg::contiguous(pg::transpose(x, 0, -1)), 0, -1);
}

Tensors converted(Tensors tensors, DType dtype, Layout layout = Layout::dense) {
  for (Tensor& x : tensors) x = laid_out(pg::cast(x, dtype), layout);
  return tensors;
}

Tensors random_inputs(const std::vector<Shape>& shapes) {
  pg::Rng rng(1);
  Tensors inputs;
  for (const Shape& shape : shapes) inputs.push_back(pg::randn(shape, rng));
  return inputs;
}

Tensors gradients_of(const Operation& operation, Tensors inputs, Layout layout) {
  pg::Tape tape;
  for (Tensor& x : inputs) tape.watch(x);
  const Tensor output = operation.run(inputs);
  pg::Rng rng(2);
  const pg::Gradients gradients = tape.backward(output, laid_out(pg::randn(output.shape(), rng), layout));
  for (Tensor& x : inputs) x = gradients[x];
  return inputs;
}

// Under an open tape, vjp uses each operation's plain rule, where a tape's own backward pass uses the fused one.
Tensors gradients_by_rules(const Operation& operation, const Tensors& inputs, Layout layout) {
  const pg::Tape tape;
  pg::Rng rng(2);
  return pg::vjp(operation.run, inputs, laid_out(pg::randn(operation.run(inputs).shape(), rng), layout)).second;
}

// The gradients of a loss on those gradients.
Tensors second_gradients_of(const Operation& operation, const Tensors& inputs) {
  const auto run = [&](const Tensors& x) {
    Tensor total = pg::sum(x[0]);
    const auto curved = [&](const Tensors& at) { return pg::sum(pg::sin(operation.run(at))); };
    for (const Tensor& gradient : pg::grad(curved, x)) total += pg::sum(pg::sin(gradient));
    return total;
  };
  return pg::grad(run, inputs);
}

void for_each_sample(const std::function<void(const Operation&, const Tensors&)>& check) {
  for (const Operation& operation : operation_table()) {
    for (const std::vector<Shape>& shapes : operation.samples) {
      INFO(operation.name, " on ", shapes[0]);
      check(operation, random_inputs(shapes));
    }
  }
}

constexpr std::array layouts{Layout::dense, Layout::column_major, Layout::spaced};

}  // namespace

TEST_CASE("every operation gives the values of plain loops, in both float types and any layout") {
  for_each_sample([](const Operation& operation, const Tensors& inputs) {
    const Tensor expected = operation.expected(converted(inputs, DType::float64));
    for (const DType dtype : float_types) {
      for (const Layout layout : layouts) {
        const Tensor result = operation.run(converted(inputs, dtype, layout));
        CHECK(deviation(result, expected) <= (dtype == DType::float64 ? 1e-12 : 2e-6));
        if (operation.differentiable) CHECK(result.dtype() == dtype);
      }
    }
  });
}

TEST_CASE(
    "every operation's gradient passes gradcheck to the third order, and is the same in float32 and in any layout") {
  for_each_sample([](const Operation& operation, const Tensors& inputs) {
    if (!operation.differentiable) return;
    const auto on_four = [&](const auto&... some) {
      Tensors given{some...};
      given.resize(inputs.size());
      return operation.run(given);
    };
    Tensors four = inputs;
    four.resize(4);
    const bool has_values = std::any_of(inputs.begin(), inputs.end(), [](const Tensor& x) { return x.size() > 0; });
    CHECK(pg::gradcheck({.order = has_values ? 3 : 1}, on_four, four[0], four[1], four[2], four[3]));

    const Tensors expected = gradients_of(operation, converted(inputs, DType::float64), Layout::dense);
    for (const DType dtype : float_types) {
      for (const Layout layout : layouts) {
        const Tensors found = gradients_of(operation, converted(inputs, dtype, layout), layout);
        for (std::size_t i = 0; i < found.size(); ++i) CHECK(deviation(found[i], expected[i]) <= tolerance_for(dtype));
      }
    }
  });
}

TEST_CASE("every operation's fused gradient agrees with its rule, in both float types and any layout") {
  for_each_sample([](const Operation& operation, const Tensors& inputs) {
    if (!operation.differentiable) return;
    for (const DType dtype : float_types) {
      for (const Layout layout : layouts) {
        const Tensors fused = gradients_of(operation, converted(inputs, dtype, layout), layout);
        const Tensors plain = gradients_by_rules(operation, converted(inputs, dtype, layout), layout);
        for (std::size_t i = 0; i < fused.size(); ++i) {
          CHECK(deviation(plain[i], fused[i]) <= tolerance_for(dtype));
          CHECK(plain[i].dtype() == dtype);
        }
        // Some rules have a kernel of their own. jvp differentiates those by their formulas, and so checks these too.
        const Tensors x = converted(inputs, dtype, layout);
        const pg::Tape tape;
        const Tensor slope = pg::jvp(operation.run, x, x).second;
        pg::Rng rng(2);
        Tensor expected = pg::zeros({});
        for (std::size_t i = 0; i < fused.size(); ++i) expected += pg::sum(fused[i] * x[i]);
        CHECK(deviation(pg::sum(slope * pg::randn(slope.shape(), rng)), expected) <= 10 * tolerance_for(dtype));
      }
    }
  });
}

TEST_CASE("every operation gives the same values and gradients on tiles, kept or replayed") {
  for_each_sample([](const Operation& bare, const Tensors& narrow) {
    // An operation is cut only along with others.
    Operation operation = bare;
    operation.run = [&](Tensors x) {
      for (Tensor& input : x) input = input * 1;
      return bare.run(x) * 1;
    };
    const Tensors inputs = converted(narrow, DType::float64);
    const auto results = [&] {
      Tensors all = bare.differentiable ? gradients_of(operation, inputs, Layout::dense) : Tensors{};
      all.push_back(operation.run(inputs));
      for (const Tensor& x : bare.differentiable ? second_gradients_of(operation, inputs) : Tensors{}) all.push_back(x);
      return all;
    };
    const Tensors expected = results();
    for (const pg::Tiling tiling : {pg::Tiling{.rows = 3}, {.rows = 10, .lean_above_bytes = 0}}) {
      const pg::TilingScope scope(tiling);
      const Tensors found = results();
      for (std::size_t i = 0; i < found.size(); ++i) {
        const bool is_second_order = i > inputs.size();
        CHECK(deviation(found[i], expected[i]) <= (is_second_order ? 1e-10 : 1e-12));
      }
    }
  });
}

TEST_CASE("every operation refuses its invalid arguments, naming the fault") {
  for (const Operation& operation : operation_table()) {
    INFO(operation.name);
    CHECK_ERROR(operation.misuse(random_inputs(operation.samples[0])), operation.complaint);
  }
}
