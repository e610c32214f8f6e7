#include <regex>

#include "../../framework/ops.hpp"
#include "foreign_file.hpp"
#include "import.hpp"

namespace pairgrad {
namespace {

// A ModuleList's "layers/0" is a vector's "layers0".
std::string with_numbers_attached(const std::string& name) {
  static const std::regex numbered("/(\\d+)(?=/|$)");
  return std::regex_replace(name, numbered, "$1");
}

// Where a member could be in a state dict, and which third of that array it is, if it is one.
struct Origin {
  std::string name;
  std::optional<int> third{};
};

std::vector<Origin> origins_of(const std::string& path) {
  static const std::regex parts("(.*?)(?:\\b(query|key|value|fc)/)?([^/]*)");
  static const Metadata leaves{
      {"weights", "weight"}, {"scale", "weight"}, {"embeddings", "weight"}, {"offset", "bias"}};
  std::smatch match;
  std::regex_match(path, match, parts);
  const std::string leaf = leaves.contains(match[3]) ? leaves.at(match[3]) : match[3];
  std::vector<Origin> origins{{path.substr(0, match.position(3)) + leaf}, {path}};
  // nn.MultiheadAttention
  if (match[2] == "fc") origins.push_back({match[1].str() + "out_proj/" + leaf});
  for (int third = 0; const char* layer : {"query", "key", "value"}) {
    if (match[2] == layer) origins.push_back({match[1].str() + "in_proj_" + leaf, third});
    ++third;
  }
  return origins;
}

// A Linear's weights are [out, in] there, and a Conv's [out, in, kernel...]. Of others, only the shape can tell.
Tensor in_our_order(const Tensor& x, const Member& member, const Members& module) {
  if (x.rank() < 2 || !('/' + member.path).ends_with("/weights")) return x;
  Tensor turned = permute(x, in_sequence(x.rank()).from(2) + Axes{1, 0});
  const bool is_conv = module.settings.contains(member.path.substr(0, member.path.rfind('/') + 1) + "dilation");
  if (x.rank() == 2 || is_conv || x.shape() != member.value().shape()) return turned;
  require(turned.shape() != x.shape(),
          "{} {} fits in either order; call it \"weight\" to load it as it is, or make it a Conv1d or a Conv2d",
          member.path, x.shape());
  return x;
}

// The starts of names under which the file has all of the module's members.
std::vector<std::string> fitting_prefixes(const detail::ForeignFile& file, const Members& module) {
  std::set<std::string> attached;
  std::set<std::string> prefixes;
  for (const auto& [name, original] : file.names()) {
    attached.insert(with_numbers_attached(name));
    for (std::size_t end = 0; end != std::string::npos; end = name.find('/', end + 1))
      prefixes.insert(name.substr(0, end));
  }
  std::vector<std::string> fitting;
  for (const std::string& start : prefixes) {
    const auto is_there = [&](const Member& member) {
      const std::vector<Origin> origins = origins_of(member.path);
      return std::any_of(origins.begin(), origins.end(), [&](const Origin& origin) {
        return attached.contains(with_numbers_attached(start + (start.empty() ? "" : "/") + origin.name));
      });
    };
    if (std::all_of(module.begin(), module.end(), is_there)) {
      fitting.push_back(file.as_written(file.names().lower_bound(start)->first, start));
    }
  }
  return fitting;
}

// Attention's weights have the same shapes for any number of heads, and a wrong one would give wrong results silently.
void require_stated_heads(const Members& module, const NamedTensors& found, const ImportOptions& options) {
  for (const auto& [path, value] : module.settings) {
    if (!('/' + path).ends_with("/default_heads")) continue;
    const std::string layer = path.substr(0, path.rfind('/') + 1);
    const std::string query = layer + "query/weights";
    require(!found.contains(query) || !is_chosen(query, {.skip = options.skip}),
            "a state dict does not give {}heads, so the default cannot be trusted; build that SelfAttention with "
            ".heads = PyTorch's num_heads",
            layer);
  }
}

}  // namespace

void import_pytorch(const MutableMembers& module, const std::filesystem::path& path, const ImportOptions& options) {
  const detail::ForeignFile file(path, options.prefix);
  const std::string part = with_numbers_attached(options.part);
  const auto relative = [&](const std::string& name) {
    return with_numbers_attached(name.substr(file.prefix().empty() ? 0 : file.prefix().size() + 1));
  };
  NamedTensors all;  // Those that are not read are undefined.
  const auto wanted = [&](const std::string& name) {
    all[relative(name)] = {};
    return is_chosen(relative(name), {part, options.skip});
  };
  for (const auto& [name, x] : file.read(wanted)) all[relative(name)] = x;
  const NamedTensors theirs = under(part, all);
  require(!theirs.empty() || all.empty(), "{} has no part \"{}\"", path.string(), options.part);

  NamedTensors weights = theirs;
  NamedTensors found;
  for (const Member& member : module) {
    for (const auto& [name, third] : origins_of(member.path)) {
      const auto entry = theirs.find(with_numbers_attached(name));
      if (entry == theirs.end() || found.contains(member.path)) continue;
      Tensor x = entry->second;
      if (x.defined() && third) x = chunk(x, 3)[*third];
      found[member.path] = x.defined() && name != member.path ? in_our_order(x, member, module) : x;
      weights.erase(entry->first);
    }
  }
  for (const Member& layer : module) {
    for (const Member& table : module) {
      const bool are_tied =
          layer.parameter && table.parameter && layer.parameter->identity() == table.parameter->identity();
      require(!are_tied || !layer.path.ends_with("/weights") || !table.path.ends_with("/embeddings"),
              "{} and {} are one parameter, but PyTorch's Linear would use it transposed; write linear(x, "
              "transpose(embeddings))",
              layer.path, table.path);
    }
  }
  if (found.empty() && !module.empty()) file.refuse_prefix(fitting_prefixes(file, module));
  for (const Member& member : module) {
    if (found.contains(member.path) &&
        (found[member.path].defined() || !is_chosen(member.path, {.skip = options.skip}))) {
      weights[member.path] = found[member.path];
    }
  }
  require_stated_heads(module, found, options);
  set_weights(module, weights, {.skip = options.skip});
}

}  // namespace pairgrad
