#include "modules.hpp"

#include "../framework/transforms/tensor_list.hpp"
#include "../modules/pair_block.hpp"
#include "../modules/pairformer.hpp"

namespace pairgrad::python {
namespace {

// Removes each option as it is read, so that an unknown one is left over.
struct Reader {
  const std::string& kind;
  Options unread;

  template <class T>
  T get(const char* name, T otherwise) {
    const auto entry = unread.extract(name);
    if (!entry) return otherwise;
    if constexpr (std::is_same_v<T, double>) {
      if (const Index* whole = std::get_if<Index>(&entry.mapped())) return static_cast<double>(*whole);
    }
    require(std::holds_alternative<T>(entry.mapped()), "{}: {} must be {}", kind, name,
            std::is_same_v<T, bool>     ? "True or False"
            : std::is_same_v<T, Index>  ? "an int"
            : std::is_same_v<T, double> ? "a number"
                                        : "a str");
    return std::get<T>(entry.mapped());
  }

  bool is_second(const char* name, const std::string& first, const std::string& second) {
    const std::string value = get(name, first);
    require(value == first || value == second, R"({}: {} is "{}" or "{}", not "{}")", kind, name, first, second, value);
    return value == second;
  }
};

#define PAIRGRAD_READ(field) o.field = read.get(#field, o.field)

template <class BlockOptions>
BlockOptions block_options(Reader& read) {
  BlockOptions o{read.get("channels", Index{0})};
  PAIRGRAD_READ(hidden), PAIRGRAD_READ(heads), PAIRGRAD_READ(factor), PAIRGRAD_READ(fused), PAIRGRAD_READ(dropout);
  PAIRGRAD_READ(zero_init), PAIRGRAD_READ(attention_hidden), PAIRGRAD_READ(transpose_bias);
  PAIRGRAD_READ(mask_transition);
  if constexpr (std::is_same_v<BlockOptions, PairBlockOptions>) {
    PAIRGRAD_READ(attention_first), PAIRGRAD_READ(bias), PAIRGRAD_READ(swiglu);
  } else {
    PAIRGRAD_READ(single_channels), PAIRGRAD_READ(single_heads);
  }
  return o;
}

template <class Blocks, class BlockOptions>
Blocks stack_of(Reader& read, Rng& rng) {
  return Blocks({read.get("blocks", Index{0}), block_options<BlockOptions>(read), read.get("recompute", false)}, rng);
}

template <Module M, class Call>
Formula erased(M module, Call call) {
  Formula formula{{}, Members(module).settings, {}};
  const Parameter placeholder(zeros({}));
  for (const Member& member : Members(module)) {
    formula.initial_weights.emplace_back(member.path, member.value());
    *member.parameter = placeholder;
  }
  formula.run = [module = std::move(module), call](const Tensors& weights, const Tensors& inputs, Rng* rng) {
    M filled = module;
    for (std::size_t i = 0; const Member& member : Members(filled))
      *member.parameter = Parameter::standing_for(weights.at(i++));
    return detail::to_list(call(filled, inputs, rng));
  };
  return formula;
}

Formula read_formula(Reader& read, Rng& rng) {
  const std::string& kind = read.kind;
  const auto on_pair = [](auto& module, auto& x, Rng* /*rng*/) { return module(x.at(0), x.at(1)); };
  const auto with_dropout = [](auto& module, auto& x, Rng* noise) { return module(x.at(0), x.at(1), noise); };
  const auto on_both = [](auto& module, auto& x, Rng* noise) {
    return module(x.at(0), x.at(1), x.at(2), x.at(3), noise);
  };
  if (kind == "TriangleMultiplication") {
    TriangleMultiplicationOptions o{read.get("channels", Index{0})};
    PAIRGRAD_READ(hidden), PAIRGRAD_READ(fused), PAIRGRAD_READ(zero_init), PAIRGRAD_READ(bias);
    if (read.is_second("direction", "outgoing", "incoming")) o.direction = Direction::incoming;
    return erased(TriangleMultiplication(o, rng), on_pair);
  }
  if (kind == "TriangleAttention") {
    TriangleAttentionOptions o{read.get("channels", Index{0})};
    PAIRGRAD_READ(heads), PAIRGRAD_READ(zero_init), PAIRGRAD_READ(bias), PAIRGRAD_READ(hidden);
    PAIRGRAD_READ(transpose_bias);
    if (read.is_second("node", "starting", "ending")) o.node = Node::ending;
    return erased(TriangleAttention(o, rng), on_pair);
  }
  if (kind == "Transition") {
    TransitionOptions o{read.get("channels", Index{0})};
    PAIRGRAD_READ(factor), PAIRGRAD_READ(zero_init), PAIRGRAD_READ(bias), PAIRGRAD_READ(swiglu);
    return erased(Transition(o, rng), [](auto& module, auto& x, Rng* /*rng*/) { return module(x.at(0)); });
  }
  if (kind == "GatedAttention") {
    GatedAttentionOptions o{read.get("query_channels", Index{0})};
    PAIRGRAD_READ(memory_channels), PAIRGRAD_READ(key_channels), PAIRGRAD_READ(output_channels), PAIRGRAD_READ(heads);
    PAIRGRAD_READ(gating), PAIRGRAD_READ(zero_init), PAIRGRAD_READ(bias), PAIRGRAD_READ(query_bias);
    o.value_channels = read.get("value_channels", o.key_channels);
    return erased(GatedAttention(o, rng), [](auto& module, auto& x, Rng* /*rng*/) {
      return module(x.at(0), x.at(1), {.bias = x.at(2), .mask = x.at(3), .key_mask = x.at(4)});
    });
  }
  if (kind == "PairBlock") return erased(PairBlock(block_options<PairBlockOptions>(read), rng), with_dropout);
  if (kind == "PairStack") return erased(stack_of<PairStack, PairBlockOptions>(read, rng), with_dropout);
  if (kind == "PairformerBlock")
    return erased(PairformerBlock(block_options<PairformerBlockOptions>(read), rng), on_both);
  require(kind == "PairformerStack", "there is no module {}", kind);
  return erased(stack_of<PairformerStack, PairformerBlockOptions>(read, rng), on_both);
}

}  // namespace

Formula formula_of(const std::string& kind, Options options, Rng& rng) {
  Reader read{kind, std::move(options)};
  Formula formula = read_formula(read, rng);
  if (!read.unread.empty()) fail("{} has no option {}", kind, read.unread.begin()->first);
  return formula;
}

}  // namespace pairgrad::python
