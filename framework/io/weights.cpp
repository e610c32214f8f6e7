#include "weights.hpp"

#include <cstring>

#include "files.hpp"

namespace pairgrad {
namespace {

constexpr const char* settings_key = "pairgrad_setting";

bool fits(const Tensor& saved, const Tensor& own) {
  return saved.shape() == own.shape() &&
         (is_float(own.dtype()) ? is_float(saved.dtype()) : saved.dtype() == own.dtype());
}

bool are_equal(const Tensor& a, const Tensor& b) {
  const std::vector<double> first = a.to_vector();
  const std::vector<double> second = b.to_vector();
  return first.size() == second.size() &&
         (first.empty() || std::memcmp(first.data(), second.data(), first.size() * sizeof(double)) == 0);
}

// A tied parameter may have been saved under only one of its paths.
void add_tied(const Members& module, NamedTensors& weights) {
  std::map<Index, Tensor> saved;
  for (const Member& member : module) {
    if (member.parameter && weights.contains(member.path)) saved[member.parameter->identity()] = weights[member.path];
  }
  for (const Member& member : module) {
    if (member.parameter && saved.contains(member.parameter->identity())) {
      weights.try_emplace(member.path, saved[member.parameter->identity()]);
    }
  }
}

// Empty if they fit.
std::string misfits(const Members& module, const NamedTensors& weights, const Metadata& settings) {
  std::map<std::string, std::vector<std::string>> faults;
  std::map<Index, std::string> first_paths;
  const NamedTensors own = weights_of(module);
  for (const auto& [path, saved] : weights) {
    if (!own.contains(path)) faults["unexpected"].push_back(path);
  }
  for (const Member& member : module) {
    const auto saved = weights.find(member.path);
    const Tensor& value = own.at(member.path);
    if (saved == weights.end()) {
      faults["missing"].push_back(member.path);
    } else if (!fits(saved->second, value)) {
      faults["misshapen"].push_back(fmt::format("{} ({} {} for {} {})", member.path, saved->second.dtype(),
                                                saved->second.shape(), value.dtype(), value.shape()));
    } else if (member.parameter) {
      const std::string& first = first_paths.try_emplace(member.parameter->identity(), member.path).first->second;
      if (first != member.path && !are_equal(weights.at(first), saved->second)) {
        faults["tied in the module but different here"].push_back(first + " and " + member.path);
      }
    }
  }
  for (const auto& [path, value] : module.settings) {
    if (!settings.contains(path) || settings.at(path) == value) continue;
    faults["made for other settings (change the module's, or skip these paths)"].push_back(
        fmt::format("{} is {} for the weights and {} in the module", path, settings.at(path), value));
  }
  std::string message;
  for (const auto& [kind, paths] : faults) message += fmt::format("\n  {}: {}", kind, a_few_of(paths));
  return message;
}

// The parts of the weights that have every path of the module.
std::vector<std::string> fitting_parts(const Members& module, const NamedTensors& weights) {
  std::vector<std::string> parts;
  for (const auto& [name, x] : weights) {
    if (module.empty() || !('/' + name).ends_with('/' + module[0].path)) continue;
    const std::string start = name.substr(0, name.size() - module[0].path.size());
    if (std::all_of(module.begin(), module.end(),
                    [&](const Member& each) { return weights.contains(start + each.path); })) {
      parts.push_back('"' + start.substr(0, start.size() - 1) + '"');
    }
  }
  return parts;
}

}  // namespace

NamedTensors weights_of(const Members& module) {
  NamedTensors weights;
  for (const Member& member : module) weights[member.path] = member.value();
  return weights;
}

Metadata settings_as_metadata(const Members& module, const std::string& part) {
  Metadata metadata;
  for (const auto& [path, value] : module.settings) {
    metadata[fmt::format("{}/{}{}{}", settings_key, part, part.empty() ? "" : "/", path)] = value;
  }
  return metadata;
}

bool is_chosen(const std::string& name, const LoadOptions& options) {
  const std::string start = options.part.empty() ? "" : options.part + '/';
  return name.starts_with(start) && std::none_of(options.skip.begin(), options.skip.end(), [&](const auto& pattern) {
           return path_matches(pattern, name.substr(start.size()));
         });
}

void set_weights(const MutableMembers& module, const NamedTensors& weights, const LoadOptions& options,
                 const Metadata& metadata) {
  NamedTensors chosen = under(options.part, weights);
  Members targets = module;
  for (const std::string& pattern : options.skip) {
    const auto names_entry = [&](const auto& entry) { return path_matches(pattern, entry.first); };
    const auto names_any = [&](const auto& all) { return std::any_of(all.begin(), all.end(), names_entry); };
    require(names_any(weights_of(module)) || names_any(module.settings) || names_any(under(options.part, weights)),
            "skip: no path in the module or in the weights matches \"{}\"", pattern);
    std::erase_if(chosen, names_entry);
    std::erase_if(targets.settings, names_entry);
    std::erase_if(targets, [&](const Member& member) { return path_matches(pattern, member.path); });
  }
  add_tied(targets, chosen);
  std::string faults = misfits(targets, chosen, under(options.part, under(settings_key, metadata)));
  if (!options.part.empty() && under(options.part, weights).empty())
    faults = fmt::format("\n  they have no part \"{}\"", options.part);
  if (!faults.empty()) {
    std::vector<std::string> parts = fitting_parts(targets, weights);
    std::erase(parts, '"' + options.part + '"');
    fail("the weights do not fit the module, so none were loaded{}{}", faults,
         parts.empty() ? "" : "\n  parts with the module's names: " + a_few_of(parts));
  }
  for (const Member& member : targets) chosen[member.path] = kernels::cast(chosen[member.path], member.value().dtype());
  for (const Member& member : targets) {
    if (member.parameter) {
      member.parameter->assign(chosen[member.path]);
    } else {
      *member.constant = chosen[member.path];
    }
  }
}

void save_weights(const Members& module, const std::filesystem::path& path, const Metadata& metadata) {
  Metadata all = settings_as_metadata(module);
  all.insert(metadata.begin(), metadata.end());
  save_arrays(path, weights_of(module), all);
}

void load_weights(const MutableMembers& module, const std::filesystem::path& path, const LoadOptions& options) {
  NamedTensors unread;  // Only their names are needed, for the checks.
  const auto wanted = [&](const std::string& name) {
    return is_chosen(name, options) || !unread.emplace(name, Tensor{}).second;
  };
  Arrays file = load_arrays(path, {wanted});
  file.tensors.merge(unread);
  concerning(path.string(), [&] { set_weights(module, file.tensors, options, file.metadata); });
}

}  // namespace pairgrad
