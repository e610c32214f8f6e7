#pragma once

#include "../framework/nn/module.hpp"

namespace pairgrad {

/// A module of bare parameters, whose paths are their positions: "0", "1"...
struct ParameterList : std::vector<Parameter> {
  using vector::vector;
  ParameterList(std::vector<Parameter> all) : vector(std::move(all)) {}

  void visit(Visitor& v) { v("", static_cast<std::vector<Parameter>&>(*this)); }
};

/// The parameters that an optimizer answers for, and which of them it trains. Any module converts to this.
class Parameters {
 public:
  struct Entry {
    std::string path;
    Parameter parameter;
    bool selected = true;
  };

  /// A `name` goes before each path, to tell several modules apart.
  template <Module M>
  Parameters(const M& module, const std::string& name = "") {
    for (const Member& member : Members(module)) {
      if (member.parameter)
        entries_.push_back({name.empty() ? member.path : name + '/' + member.path, *member.parameter});
    }
  }
  /// With no module: `Adam adam({a, b})`.
  Parameters(std::initializer_list<Parameter> all) : Parameters(ParameterList(all)) {}
  Parameters(const std::vector<Parameter>& all) : Parameters(ParameterList(all)) {}

  /// The same, training only those that `pattern` matches, as for `freeze`; or only the others. Throws if none match.
  Parameters only(const std::string& pattern) const { return narrowed(pattern, true); }
  Parameters except(const std::string& pattern) const { return narrowed(pattern, false); }
  /// Those of two modules: `Parameters(encoder, "encoder") + Parameters(head, "head")`.
  friend Parameters operator+(Parameters first, const Parameters& second);

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  Parameters narrowed(const std::string& pattern, bool keep_matches) const;

  std::vector<Entry> entries_;
};

}  // namespace pairgrad
