#include "foreign_file.hpp"

namespace pairgrad::detail {
namespace {

std::string with_slashes(std::string name) {
  std::replace(name.begin(), name.end(), '.', '/');
  name.erase(std::unique(name.begin(), name.end(), [](char a, char b) { return a == '/' && b == '/'; }), name.end());
  if (name.ends_with('/')) name.pop_back();
  return name;
}

}  // namespace

ForeignFile::ForeignFile(std::filesystem::path path, const std::string& prefix)
    : path_(std::move(path)), given_prefix_(prefix), prefix_(with_slashes(prefix)) {
  load_arrays(path_, {[&](const std::string& name) {
                names_[with_slashes(name)] = name;
                return false;
              }});
}

NamedTensors ForeignFile::read(const std::function<bool(const std::string&)>& wanted) const {
  const auto is_wanted = [&](const std::string& original) {
    const std::string name = with_slashes(original);
    return (prefix_.empty() || name.starts_with(prefix_ + '/')) && wanted(name);
  };
  NamedTensors found;
  for (const auto& [name, x] : load_arrays(path_, {is_wanted}).tensors) found[with_slashes(name)] = x;
  return found;
}

std::string ForeignFile::as_written(const std::string& name, std::string start) const {
  if (names_.at(name).find('/') == std::string::npos) std::replace(start.begin(), start.end(), '/', '.');
  return '"' + start + '"';
}

void ForeignFile::refuse_prefix(std::vector<std::string> fitting) const {
  std::sort(fitting.begin(), fitting.end());
  fitting.erase(std::unique(fitting.begin(), fitting.end()), fitting.end());
  fail("{} has no such weights under \"{}\"; choose another prefix. Those that would fit: {}", path_.string(),
       given_prefix_, a_few_of(fitting));
}

}  // namespace pairgrad::detail
