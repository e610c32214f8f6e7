// Outputs and gradients from AlphaFold's, Boltz's and OpenFold3's own modules, and from PyTorch. docs/gradients.md
// gives the files' layout.
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "tests/framework/operation_table.hpp"

namespace {

using nlohmann::json;
using pg::NamedTensors;

Tensor if_given(const NamedTensors& inputs, const std::string& name) {
  return inputs.contains(name) ? inputs.at(name) : Tensor{};
}

Tensor end_to_end(const auto& results) {
  Tensors parts;
  for (const Tensor& x : results) {
    if (x.defined()) parts.push_back(pg::reshape(x, {-1}));
  }
  return pg::concatenate(parts);
}

struct Weightless {
  void visit(pg::Visitor& /*v*/) {}
};

// The loss of a second-order case: the gradients of the first-order loss by the inputs, weighed by `directions`.
Tensor slope_along(const NamedTensors& directions, const std::function<Tensor(const NamedTensors&)>& loss,
                   NamedTensors inputs) {
  Tensors varying;
  for (const auto& entry : directions) varying.push_back(inputs.at(entry.first));
  const auto of_varying = [&](const Tensors& values) {
    for (std::size_t i = 0; const auto& entry : directions) inputs.at(entry.first) = values[i++];
    return loss(inputs);
  };
  const Tensors gradients = pg::grad(of_varying, varying);
  Tensor total = pg::zeros({});
  for (std::size_t i = 0; const auto& entry : directions) total += pg::sum(gradients[i++] * entry.second);
  return total;
}

template <class Module, class Call>
void check_module(const NamedTensors& tensors, DType dtype, const Module& fresh, const Call& call) {
  Module module = pg::cast(fresh, dtype);
  pg::set_weights(module, pg::under("param", tensors));
  pg::Tape tape;
  NamedTensors inputs = pg::under("input", tensors);
  for (auto& [name, x] : inputs) {
    x = pg::cast(x, dtype);
    if (tensors.contains("grad/input/" + name)) tape.watch(x);
  }
  const Tensor output = call(module, inputs);
  CHECK(output.dtype() == dtype);
  CHECK(deviation(output, tensors.at("output")) <= tolerance_for(dtype));
  if (pg::under("grad", tensors).empty() && !pg::is_tracked(output)) return;

  const auto weighed = [&](const Tensor& y) { return pg::sum(y * pg::cast(tensors.at("cotangent"), dtype)); };
  const NamedTensors directions = pg::under("direction", tensors);
  const auto of_inputs = [&](const NamedTensors& given) { return weighed(call(module, given)); };
  const pg::Gradients gradients =
      tape.backward(directions.empty() ? weighed(output) : slope_along(directions, of_inputs, inputs));
  NamedTensors found;
  for (const pg::Member& member : pg::Members(module)) found["param/" + member.path] = gradients[*member.parameter];
  for (const auto& [name, x] : inputs) {
    if (tensors.contains("grad/input/" + name)) found["input/" + name] = gradients[x];
  }
  const NamedTensors expected = pg::under("grad", tensors);
  CHECK(found.size() == expected.size());
  for (const auto& entry : expected) {
    INFO("gradient of ", entry.first);
    CHECK(deviation(found.at(entry.first), entry.second) <= tolerance_for(dtype));
  }
}

struct OneParameter {
  pg::Parameter value;
  void visit(pg::Visitor& v) { v("value", value); }
};

template <class Optimizer, class Options>
void check_optimizer(const NamedTensors& tensors, DType dtype, const Options& options) {
  const OneParameter model{pg::Parameter(pg::cast(tensors.at("start"), dtype))};
  Optimizer optimizer(model, options);
  for (Index step = 0; step < tensors.at("gradients").shape()[0]; ++step) {
    pg::Gradients gradients;
    gradients.set(model.value, pg::cast(pg::select(tensors.at("gradients"), 0, step), dtype));
    optimizer.step(gradients);
    CHECK(deviation(model.value, pg::select(tensors.at("trajectory"), 0, step)) <= tolerance_for(dtype));
  }
}

// A case's options. One that is never read would be silently ignored, so `unread` lists those.
class Options {
 public:
  explicit Options(json values) : unread_(std::move(values)) {}

  template <class T>
  T get(const std::string& name, const T& otherwise) {
    const json value = unread_[name];
    unread_.erase(name);
    return value.is_null() ? otherwise : value.get<T>();
  }
  Index size(const std::string& name, Index otherwise = 0) { return get(name, otherwise); }
  bool is_second(const std::string& name, const std::string& first, const std::string& second) {
    const std::string value = get(name, first);
    pg::require(value == first || value == second, "unknown {} {}", name, value);
    return value == second;
  }
  std::string unread() const { return unread_.empty() ? "" : unread_.dump(); }

 private:
  json unread_;
};

void check_case(const std::string& kind, Options& o, const NamedTensors& tensors, DType dtype) {
  pg::Rng rng(0);
  const auto check = [&](const auto& module, const char* first) {
    check_module(tensors, dtype, module, [&](auto& m, auto& in) { return m(in.at(first), if_given(in, "mask")); });
  };
  const auto check_unmasked = [&](const auto& module) {
    check_module(tensors, dtype, module, [](auto& m, auto& in) { return m(in.at("x")); });
  };
  const Index c = o.size("channels");
  const auto check_operation = [&](const std::function<Tensor(const Tensors&)>& run) {
    check_module(tensors, dtype, Weightless{}, [&](auto& /*module*/, const NamedTensors& in) {
      Tensors operands(in.size());
      for (std::size_t i = 0; i < in.size(); ++i) operands[i] = in.at(std::to_string(i));
      return run(operands);
    });
  };
  if (kind == "einsum") {
    check_operation([&](const Tensors& x) { return pg::einsum(o.get<std::string>("equation", ""), x); });
  } else if (kind == "operation") {
    static const std::vector<Operation> table = operation_table();
    const auto name = o.get<std::string>("row", "");
    const auto row = std::find_if(table.begin(), table.end(), [&](const Operation& each) { return each.name == name; });
    REQUIRE(row != table.end());
    const bool with_sine = o.get("sine", false);
    check_operation([&](const Tensors& x) { return pg::cast(with_sine ? pg::sin(row->run(x)) : row->run(x), dtype); });
  } else if (kind == "svd") {
    check_operation([](const Tensors& x) { return end_to_end(pg::svd(x[0])); });
  } else if (kind == "eigh") {
    check_operation([](const Tensors& x) { return end_to_end(pg::eigh(x[0] + pg::transpose(x[0]))); });
  } else if (kind == "TriangleMultiplication") {
    const auto direction =
        o.is_second("direction", "outgoing", "incoming") ? pg::Direction::incoming : pg::Direction::outgoing;
    check(pg::TriangleMultiplication({c, o.size("hidden", c), direction, o.get("fused", false)}, rng), "pair");
  } else if (kind == "TriangleAttention") {
    const auto node = o.is_second("node", "starting", "ending") ? pg::Node::ending : pg::Node::starting;
    check(pg::TriangleAttention({c, o.size("heads", 4), node}, rng), "pair");
  } else if (kind == "PairBlock") {
    check(pg::PairBlock({c, o.size("hidden", c), o.size("heads", 4), o.size("factor", 4), o.get("fused", false)}, rng),
          "pair");
  } else if (kind == "SelfAttention") {
    check(pg::SelfAttention({c, o.size("heads", 4), o.get("gating", true), o.get("causal", false)}, rng), "x");
  } else if (kind == "OuterProductMean") {
    check(pg::OuterProductMean(
              {c, o.size("hidden", c), o.size("output_channels"), o.get("bias", true), o.get("divide_first", false)},
              rng),
          "msa");
  } else if (kind == "PairformerStack") {
    const pg::PairformerBlockOptions block{.channels = c,
                                           .single_channels = o.size("single_channels"),
                                           .single_heads = o.size("single_heads", 16),
                                           .hidden = o.size("hidden", c),
                                           .heads = o.size("heads", 4),
                                           .factor = o.size("factor", 4),
                                           .attention_hidden = o.size("attention_hidden", c),
                                           .transpose_bias = o.get("transpose_bias", false),
                                           .mask_transition = o.get("mask_transition", false)};
    check_module(tensors, dtype, pg::PairformerStack({o.size("blocks"), block}, rng), [](auto& m, auto& in) {
      const auto [single, pair] =
          m(if_given(in, "single"), in.at("pair"), if_given(in, "mask"), if_given(in, "pair_mask"));
      return end_to_end(std::array{single, pair});
    });
  } else if (kind == "Transition") {
    check_unmasked(pg::Transition({c, o.size("factor", 4)}, rng));
  } else if (kind == "Linear") {
    check_unmasked(pg::Linear(c, o.size("output_channels"), rng));
  } else if (kind == "LayerNorm") {
    check_unmasked(pg::LayerNorm(c));
  } else if (kind == "Conv1d") {
    check(pg::Conv1d(c, o.size("output_channels"), o.size("kernel"), rng, {o.size("dilation", 1)}), "x");
  } else if (kind == "Conv2d") {
    check(pg::Conv2d(c, o.size("output_channels"), o.size("kernel"), rng, {o.size("dilation", 1)}), "x");
  } else if (kind == "PairStack") {
    check(pg::PairStack({o.size("blocks"), {.channels = c, .heads = o.size("heads", 4)}, true}, rng), "pair");
  } else if (kind == "GatedAttention") {
    const Index q = o.size("query_channels");
    const Index k = o.size("key_channels", q);
    const pg::GatedAttention module({q, o.size("memory_channels", q), k, o.size("value_channels", k),
                                     o.size("output_channels", q), o.size("heads", 4), o.get("gating", true)},
                                    rng);
    check_module(tensors, dtype, module, [](auto& m, auto& in) {
      const auto per_logit = [&](const char* name) {
        Tensor x = if_given(in, name);
        while (x.defined() && x.rank() <= in.at("query").rank()) x = pg::unsqueeze(x, 0);
        return x;
      };
      return m(in.at("query"), if_given(in, "memory"), {.bias = per_logit("bias"), .mask = per_logit("mask")});
    });
  } else if (kind == "SGD") {
    check_optimizer<pg::SGD>(tensors, dtype,
                             pg::SgdOptions{o.get("learning_rate", 1e-2), o.get("momentum", 0.0),
                                            o.get("weight_decay", 0.0), o.get("max_gradient_norm", 0.0)});
  } else if (kind == "Adam") {
    check_optimizer<pg::Adam>(
        tensors, dtype,
        pg::AdamOptions{o.get("learning_rate", 1e-3), o.get("beta1", 0.9), o.get("beta2", 0.999),
                        o.get("epsilon", 1e-8), o.get("weight_decay", 0.0), o.get("max_gradient_norm", 0.0)});
  } else {
    FAIL_CHECK("unknown module ", kind);
  }
  CHECK_MESSAGE(o.unread().empty(), "unknown options ", o.unread());
}

}  // namespace

TEST_CASE("every reference case agrees, in both float types and at uneven tile sizes" *
          doctest::test_suite("reference")) {
  const char* chosen = std::getenv("PAIRGRAD_CASES");  // NOLINT(concurrency-mt-unsafe): nothing sets the environment
  const Threads threads(3);
  int count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(chosen ? fs::path(chosen) : test_data() / "cases")) {
    if (entry.path().extension() != ".safetensors") continue;
    const pg::Arrays file = pg::load_arrays(entry.path());
    CHECK_MESSAGE(!file.metadata.empty(), entry.path().string(), " describes no cases");
    for (const auto& described : file.metadata) {
      INFO("case ", described.first);
      const json description = json::parse(described.second);
      const NamedTensors tensors = pg::under(described.first, file.tensors);
      for (const pg::Tiling tiling :
           {pg::Tiling{}, {.rows = 1}, {.rows = 4}, {.rows = 11}, {.rows = 2, .lean_above_bytes = 0}}) {
        for (const DType dtype : float_types) {
          INFO(dtype, " in tiles of ", tiling.rows);
          const pg::TilingScope scope(tiling);
          Options options(description.value("options", json::object()));
          check_case(description.at("module"), options, tensors, dtype);
        }
      }
      ++count;
    }
  }
  CHECK((chosen ? count > 0 : count == 235));
}
