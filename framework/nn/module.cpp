#include "module.hpp"

#include <fnmatch.h>

namespace pairgrad {
namespace {

void set_frozen(const Members& module, const std::string& pattern, bool frozen) {
  bool found = false;
  for (const Member& member : module) {
    if (!member.parameter || !path_matches(pattern, member.path)) continue;
    member.parameter->set_frozen(frozen);
    found = true;
  }
  require(found, "{}: no parameter's path matches \"{}\"", frozen ? "freeze" : "unfreeze", pattern);
}

}  // namespace

void Visitor::operator()(std::string_view name, Parameter& parameter) {
  if (parameter.defined()) add({prefix_ + std::string(name), &parameter, nullptr});
}

void Visitor::operator()(std::string_view name, Tensor& constant) {
  if (constant.defined()) add({prefix_ + std::string(name), nullptr, &constant});
}

void Visitor::add(Member member) {
  require(paths_.insert(member.path).second, "visit: two members are both called \"{}\"", member.path);
  members_.push_back(std::move(member));
}

std::vector<std::pair<std::string, Parameter>> named_parameters(const Members& module) {
  std::vector<std::pair<std::string, Parameter>> named;
  std::set<Index> seen;
  for (const Member& member : module) {
    if (member.parameter && seen.insert(member.parameter->identity()).second)
      named.emplace_back(member.path, *member.parameter);
  }
  return named;
}

bool path_matches(const std::string& pattern, const std::string& path) {
  return fnmatch(pattern.c_str(), path.c_str(), 0) == 0 || fnmatch((pattern + "/*").c_str(), path.c_str(), 0) == 0;
}

void freeze(const Members& module, const std::string& pattern) { set_frozen(module, pattern, true); }

void unfreeze(const Members& module, const std::string& pattern) { set_frozen(module, pattern, false); }

void detail::untie(const MutableMembers& module, std::optional<DType> dtype) {
  std::map<Index, Parameter> copies;
  for (const Member& member : module) {
    Tensor value = member.value();
    if (dtype && is_float(value.dtype())) value = kernels::cast(value, *dtype);
    if (member.constant) {
      *member.constant = value;
      continue;
    }
    const Parameter& copy = copies.try_emplace(member.parameter->identity(), value).first->second;
    copy.set_frozen(member.parameter->frozen());
    *member.parameter = copy;
  }
}

}  // namespace pairgrad
