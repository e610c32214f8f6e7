#include "import.hpp"

#include <regex>

#include "../../framework/ops.hpp"
#include "foreign_file.hpp"

namespace pairgrad {
namespace {

using detail::ForeignFile;
using Path = std::filesystem::path;
using Renames = std::map<std::string, std::string>;

// From OpenFold's names to AlphaFold's.
const Renames module_names{{"tri_mul_out", "triangle_multiplication_outgoing"},
                           {"tri_mul_in", "triangle_multiplication_incoming"},
                           {"tri_att_start", "triangle_attention_starting_node"},
                           {"tri_att_end", "triangle_attention_ending_node"},
                           {"pair_transition", "pair_transition"}};
const Renames layer_names{{"layer_norm_in", "layer_norm_input"}, {"layer_norm_out", "center_layer_norm"},
                          {"linear_z", "output_projection"},     {"linear_g", "gating_linear"},
                          {"linear_a_p", "left_projection"},     {"linear_a_g", "left_gate"},
                          {"linear_b_p", "right_projection"},    {"linear_b_g", "right_gate"},
                          {"linear_ab_p", "projection"},         {"linear_ab_g", "gate"},
                          {"linear_1", "transition1"},           {"linear_2", "transition2"}};
const Renames attention_names{
    {"linear/weight", "feat_2d_weights"},          {"mha/linear_q/weight", "attention/query_w"},
    {"mha/linear_k/weight", "attention/key_w"},    {"mha/linear_v/weight", "attention/value_w"},
    {"mha/linear_g/weight", "attention/gating_w"}, {"mha/linear_g/bias", "attention/gating_b"},
    {"mha/linear_o/weight", "attention/output_w"}, {"mha/linear_o/bias", "attention/output_b"}};
const Renames meanings{{"triangle_multiplication_outgoing", "outgoing"},
                       {"triangle_multiplication_incoming", "incoming"},
                       {"triangle_attention_starting_node", "starting"},
                       {"triangle_attention_ending_node", "ending"}};
// From the fused layout's names to the split one's.
const Renames norm_names{{"left_norm_input", "layer_norm_input"}, {"center_norm", "center_layer_norm"}};

// A path, cut around the layer that owns the tensor: "block0/pair_transition/", "transition1", "/bias".
struct Place {
  std::string above, layer, leaf;

  explicit Place(const std::string& path) {
    const std::size_t end = std::min(path.rfind('/'), path.size());
    const std::size_t start = path.substr(0, end).rfind('/') + 1;
    above = path.substr(0, start);
    layer = path.substr(start, end - start);
    leaf = path.substr(end);
  }
  std::string in(const std::string& other_layer) const { return above + other_layer + leaf; }
  bool is_fused() const { return layer == "projection" || layer == "gate"; }
};

std::string renamed(const Renames& names, const std::string& name) {
  return names.contains(name) ? names.at(name) : name;
}

NamedTensors in_split_layout(const NamedTensors& weights) {
  NamedTensors result;
  for (const auto& [path, x] : weights) {
    const Place place(path);
    if (place.is_fused() && x.rank() > 0 && x.shape()[-1] % 2 == 0) {
      const std::vector<Tensor> halves = chunk(x, 2, -1);
      result[place.in("left_" + place.layer)] = halves[0];
      result[place.in("right_" + place.layer)] = halves[1];
    } else {
      result[place.in(renamed(norm_names, place.layer))] = x;
    }
  }
  return result;
}

// Heads are outermost, so [in, H d], [H d] and [H d, out] only need a reshape.
Tensor with_heads(const std::string& path, const Tensor& x, const Shape& shape) {
  const int axis = path.ends_with("_w") && !path.ends_with("output_w") ? 1 : 0;
  if (shape.rank() != x.rank() + 1 || shape.rank() < axis + 2) return x;
  const Shape merged = shape.before(axis) + Shape{shape[axis] * shape[axis + 1]} + shape.from(axis + 2);
  return x.shape() == merged ? reshape(x, shape) : x;
}

// Takes a whole stack's weights in the split layout, and gives the module its part in its own.
void fill(const MutableMembers& module, const NamedTensors& stack, const LoadOptions& options,
          std::optional<bool> attention_first) {
  NamedTensors weights = under(options.part, stack);
  require(!weights.empty(), "the file's pair stack has no part \"{}\"", options.part);
  for (const Member& member : module) {
    const Place place(member.path);
    if (place.is_fused()) {
      const auto left = weights.extract(place.in("left_" + place.layer));
      const auto right = weights.extract(place.in("right_" + place.layer));
      if (left && right) weights[member.path] = concatenate({left.mapped(), right.mapped()}, -1);
    } else if (const auto found = weights.extract(place.in(renamed(norm_names, place.layer)))) {
      weights[member.path] = with_heads(member.path, found.mapped(), member.value().shape());
    }
  }
  // These files have no settings, but their names tell.
  Members as_in_file = module;
  for (auto& [path, value] : as_in_file.settings) {
    const Place place('/' + options.part + '/' + path);
    if (place.leaf == "/attention_first" && attention_first) value = fmt::to_string(*attention_first);
    if (place.leaf == "/transpose_bias") value = "false";
    if (place.leaf == "/direction" || place.leaf == "/node") value = renamed(meanings, place.layer);
  }
  set_weights(module, weights, {.skip = options.skip}, settings_as_metadata(as_in_file));
}

std::string from_openfold(const std::string& module, const std::string& path) {
  if (attention_names.contains(path)) return attention_names.at(path);
  const Place place(path);
  std::string layer = renamed(layer_names, place.layer);
  if (layer == "layer_norm") layer = module == "pair_transition" ? "input_layer_norm" : "query_norm";
  const bool is_norm = place.layer.starts_with("layer_norm");
  const Renames leaves{{"/weight", is_norm ? "/scale" : "/weights"}, {"/bias", is_norm ? "/offset" : "/bias"}};
  return place.above + layer + renamed(leaves, place.leaf);
}

// OpenFold follows the paper, whose incoming a and b are AlphaFold's right and left.
NamedTensors with_incoming_sides_swapped(const NamedTensors& weights) {
  const Renames opposite{{"left_projection", "right_projection"},
                         {"right_projection", "left_projection"},
                         {"left_gate", "right_gate"},
                         {"right_gate", "left_gate"}};
  NamedTensors result;
  for (const auto& [path, x] : weights) {
    const Place place(path);
    result[place.above.ends_with("_incoming/") ? place.in(renamed(opposite, place.layer)) : path] = x;
  }
  return result;
}

// A name in a file, cut around the pair module that it belongs to: "evoformer/blocks/3", "tri_mul_in", "linear_z/bias".
struct PairName {
  std::string block, owner, rest;

  explicit PairName(const std::string& name) {
    const std::string padded = '/' + name + '/';
    for (const auto& [openfolds, ours] : module_names) {
      for (const std::string& known : {openfolds, ours}) {
        const std::size_t at = padded.rfind('/' + known + '/');
        if (at == std::string::npos || at + known.size() >= name.size()) continue;
        block = at == 0 ? "" : name.substr(0, at - 1);
        owner = ours;
        rest = name.substr(at + known.size() + 1);
      }
    }
    for (const std::string_view holder : {"/pair_stack", "/core"}) {
      if (block.ends_with(holder)) block.resize(block.size() - holder.size());
    }
  }
};

std::string joined(const std::string& a, const std::string& b) { return a.empty() || b.empty() ? a + b : a + '/' + b; }

// Only the place of a stack in a whole model tells.
std::optional<bool> has_attention_first(const std::string& prefix, bool is_monomer = true) {
  if (prefix.find("template_pair_stack") != std::string::npos) return is_monomer;
  return prefix.find("evoformer") != std::string::npos ? std::optional(false) : std::nullopt;
}

// The name that a lone module would have in a block.
std::string owner_of(const Members& module) {
  for (const auto& [owner, meaning] : meanings) {
    for (const char* setting : {"direction", "node"}) {
      if (module.settings.contains(setting) && module.settings.at(setting) == meaning) return owner;
    }
  }
  return "pair_transition";
}

// `place` gives the start of a name that could serve as a prefix.
[[noreturn]] void refuse_prefix(const ForeignFile& file, const std::function<std::string(const std::string&)>& place) {
  std::vector<std::string> prefixes;
  for (const auto& [name, original] : file.names()) {
    if (const PairName parts(name); !parts.owner.empty()) prefixes.push_back(file.as_written(name, place(parts.block)));
  }
  file.refuse_prefix(prefixes);
}

}  // namespace

void import_alphafold(const MutableMembers& module, const Path& path, const ImportOptions& options) {
  const ForeignFile file(
      path, options.prefix.empty() ? "alphafold/alphafold_iteration/evoformer/evoformer_iteration" : options.prefix);
  const auto wanted = [&](const std::string& name) {
    const PairName parts(name);
    return !parts.owner.empty() && parts.block.size() <= file.prefix().size();
  };
  NamedTensors stack;
  for (const auto& [name, blocks] : file.read(wanted)) {
    require(blocks.rank() > 1 && blocks.size() > 0, "{}: {} is {}, not blocks stacked on axis 0", path.string(), name,
            blocks.shape());
    const PairName parts(name);
    for (Index i = 0; i < blocks.shape()[0]; ++i) {
      stack[fmt::format("block{}/{}/{}", i, parts.owner, parts.rest)] = select(blocks, 0, i);
    }
  }
  if (stack.empty()) refuse_prefix(file, std::identity{});

  // A prefix that names one module leaves `part` to name the block.
  std::string part = options.part;
  if (const PairName named(file.prefix() + "/."); !named.owner.empty()) {
    require(!part.empty() || under("block1", stack).empty(),
            "{} has that module for several blocks; choose one, as in .part = \"block0\"", path.string());
    part = joined(part.empty() ? "block0" : part, named.owner + '/' + named.rest);
    part.resize(part.size() - 2);
  }
  fill(module, in_split_layout(stack), {part, options.skip}, has_attention_first(file.prefix()));
}

void import_openfold(const MutableMembers& module, const Path& path, const ImportOptions& options) {
  const auto holds_one_module = [](const ForeignFile& file) {
    return file.has("layer_norm_in/weight") || file.has("layer_norm/weight");
  };
  ForeignFile file(path, options.prefix);
  if (options.prefix.empty() && !holds_one_module(file)) file = {path, "evoformer.blocks"};
  const std::string& prefix = file.prefix();
  const auto without_number = [](const std::string& block) {
    return std::regex_replace(block, std::regex("/?\\d+$"), "");
  };
  // The prefix names a stack, a block, a module in a block, or a module by itself.
  const PairName named(prefix + "/.");
  const bool is_lone = named.owner.empty() && holds_one_module(file);
  const auto our_name = [&](const std::string& name) -> std::string {
    const PairName parts(is_lone ? owner_of(module) + (prefix.empty() ? "/" : "") + name.substr(prefix.size()) : name);
    const bool is_one_block = parts.block.size() <= prefix.size();
    const std::string number = is_one_block ? "0" : parts.block.substr(prefix.size() + 1);
    if (parts.owner.empty() || number.find_first_not_of("0123456789") != std::string::npos) return "";
    return fmt::format("block{}/{}/{}", number, parts.owner, from_openfold(parts.owner, parts.rest));
  };
  std::string start;
  bool is_multimer = false;
  for (const auto& [name, original] : file.names()) {
    is_multimer =
        is_multimer || name.find("dgram_linear") != std::string::npos || name.find("linear_ab_p") != std::string::npos;
    if (name.starts_with(prefix + '/') && !PairName(name).owner.empty() && PairName(name).block.size() <= prefix.size())
      start = "block0";
  }
  if (is_lone || !named.owner.empty()) start = "block0/" + (is_lone ? owner_of(module) : named.owner);
  if (named.rest == "mha/.") start += "/attention";
  const std::string part = joined(start, options.part);

  const std::string block = part.substr(0, part.find('/'));
  bool has_stack = false;
  const auto wanted = [&](const std::string& name) {
    const std::string ours = our_name(name);
    has_stack = has_stack || !ours.empty();
    return !ours.empty() && is_chosen(ours, {.part = block});
  };
  NamedTensors stack;
  for (const auto& [name, x] : file.read(wanted)) stack[our_name(name)] = x.rank() == 2 ? transpose(x) : x;
  if (!has_stack) refuse_prefix(file, without_number);
  fill(module, with_incoming_sides_swapped(in_split_layout(stack)), {part, options.skip},
       has_attention_first(prefix, !is_multimer));
}

}  // namespace pairgrad
