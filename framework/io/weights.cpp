#include "pairgrad/framework/io/weights.hpp"

#include <fmt/ranges.h>

#include "pairgrad/framework/io/formats.hpp"

namespace pairgrad {
namespace {

bool fits(const Tensor& saved, const Tensor& own) {
  return saved.shape() == own.shape() &&
         (is_float(own.dtype()) ? is_float(saved.dtype()) : saved.dtype() == own.dtype());
}

void check_fit(const Members& module, const NamedTensors& weights) {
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
      if (first != member.path && io::encode(weights.at(first)) != io::encode(saved->second)) {
        faults["tied in the module but different here"].push_back(first + " and " + member.path);
      }
    }
  }
  std::string message;
  for (const auto& [kind, paths] : faults) message += fmt::format("\n  {}: {}", kind, fmt::join(paths, ", "));
  require(message.empty(), "the weights do not fit the module, so none were loaded{}", message);
}

}  // namespace

NamedTensors weights_of(const Members& module) {
  NamedTensors weights;
  for (const Member& member : module) weights[member.path] = member.value();
  return weights;
}

void set_weights(const MutableMembers& module, const NamedTensors& weights, const LoadOptions& options) {
  NamedTensors chosen = under(options.part, weights);
  require(options.part.empty() || !chosen.empty(), "the weights have no part \"{}\"", options.part);
  Members targets = module;
  for (const std::string& pattern : options.skip) {
    std::erase_if(chosen, [&](const auto& entry) { return path_matches(pattern, entry.first); });
    std::erase_if(targets, [&](const Member& member) { return path_matches(pattern, member.path); });
  }
  check_fit(targets, chosen);
  for (const Member& member : targets) {
    const Tensor value = kernels::cast(chosen.at(member.path), member.value().dtype());
    if (member.parameter) {
      member.parameter->assign(value);
    } else {
      *member.constant = value;
    }
  }
}

void save_weights(const Members& module, const std::filesystem::path& path, const Metadata& metadata) {
  save_arrays(path, weights_of(module), metadata);
}

void load_weights(const MutableMembers& module, const std::filesystem::path& path, const LoadOptions& options) {
  const NamedTensors weights = load_arrays(path).tensors;
  io::concerning(path.string(), [&] { set_weights(module, weights, options); });
}

}  // namespace pairgrad
