#include "pairgrad/modules/import.hpp"

#include "pairgrad/framework/ops.hpp"

namespace pairgrad {
namespace {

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

std::pair<std::string, std::string> first_and_rest(const std::string& path) {
  const std::size_t slash = path.find('/');
  return {path.substr(0, slash), slash == std::string::npos ? "" : path.substr(slash + 1)};
}

// The arrays under a prefix, by the rest of their names, with single slashes between the parts.
NamedTensors read_under(const Path& path, const std::string& prefix) {
  const auto with_slashes = [](std::string name) {
    std::replace(name.begin(), name.end(), '.', '/');
    name.erase(std::unique(name.begin(), name.end(), [](char a, char b) { return a == '/' && b == '/'; }), name.end());
    return name;
  };
  const std::string start = prefix.empty() ? "" : with_slashes(prefix + '/');
  NamedTensors found;
  const auto wanted = [&](const std::string& name) { return with_slashes(name).starts_with(start); };
  for (const auto& [name, x] : load_arrays(path, {wanted}).tensors) found[with_slashes(name).substr(start.size())] = x;
  require(!found.empty(), "{} has no array whose name starts with \"{}\"; choose another prefix", path.string(),
          prefix);
  return found;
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
void fill(const MutableMembers& module, const NamedTensors& stack, const ImportOptions& options) {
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
  set_weights(module, weights, {.skip = options.skip});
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

}  // namespace

void import_alphafold(const MutableMembers& module, const Path& path, const ImportOptions& options) {
  const std::string main_stack = "alphafold/alphafold_iteration/evoformer/evoformer_iteration";
  NamedTensors stack;
  for (const auto& [name, blocks] : read_under(path, options.prefix.empty() ? main_stack : options.prefix)) {
    const std::string owner = first_and_rest(name).first;
    if (std::none_of(module_names.begin(), module_names.end(), [&](auto& known) { return known.second == owner; }))
      continue;
    require(blocks.rank() > 1 && blocks.size() > 0, "{}: {} is {}, not blocks stacked on axis 0", path.string(), name,
            blocks.shape());
    for (Index i = 0; i < blocks.shape()[0]; ++i) stack[fmt::format("block{}/{}", i, name)] = select(blocks, 0, i);
  }
  fill(module, in_split_layout(stack), options);
}

void import_openfold(const MutableMembers& module, const Path& path, const ImportOptions& options) {
  NamedTensors stack;
  for (const auto& [name, x] : read_under(path, options.prefix.empty() ? "evoformer.blocks" : options.prefix)) {
    auto [block, within] = first_and_rest(name);
    if (within.starts_with("pair_stack/") || within.starts_with("core/")) within = first_and_rest(within).second;
    const auto [owner, rest] = first_and_rest(within);
    if (!module_names.contains(owner)) continue;
    stack[fmt::format("block{}/{}/{}", block, module_names.at(owner), from_openfold(owner, rest))] =
        x.rank() == 2 ? transpose(x) : x;
  }
  fill(module, with_incoming_sides_swapped(in_split_layout(stack)), options);
}

void import_pytorch(const MutableMembers& module, const Path& path, const ImportOptions& options) {
  const Renames their_names{{"weights", "weight"}, {"scale", "weight"}, {"embeddings", "weight"}, {"offset", "bias"}};
  NamedTensors weights = under(options.part, read_under(path, options.prefix));
  for (const Member& member : module) {
    const std::size_t start = member.path.rfind('/') + 1;
    const std::string leaf = member.path.substr(start);
    if (const auto found = weights.extract(member.path.substr(0, start) + renamed(their_names, leaf))) {
      const Tensor& x = found.mapped();
      weights[member.path] = leaf == "weights" && x.rank() == 2 ? transpose(x) : x;  // Theirs is [out, in].
    }
  }
  set_weights(module, weights, {.skip = options.skip});
}

}  // namespace pairgrad
