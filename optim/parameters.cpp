#include "parameters.hpp"

namespace pairgrad {

Parameters Parameters::narrowed(const std::string& pattern, bool keep_matches) const {
  std::set<Index> matches;  // By identity, so that any path of a tied parameter stands for all
  for (const Entry& entry : entries_) {
    if (path_matches(pattern, entry.path)) matches.insert(entry.parameter.identity());
  }
  require(!matches.empty(), "Parameters: no path matches \"{}\"", pattern);
  Parameters result = *this;
  for (Entry& entry : result.entries_) {
    entry.selected = entry.selected && matches.contains(entry.parameter.identity()) == keep_matches;
  }
  return result;
}

Parameters operator+(Parameters first, const Parameters& second) {
  for (const Parameters::Entry& entry : second.entries_) {
    for (const Parameters::Entry& other : first.entries_) {
      require(other.path != entry.path || other.parameter.identity() == entry.parameter.identity(),
              "Parameters: both modules have a \"{}\"; name them, as in Parameters(module, \"name\")", entry.path);
    }
    first.entries_.push_back(entry);
  }
  return first;
}

}  // namespace pairgrad
