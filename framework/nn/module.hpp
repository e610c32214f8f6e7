#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "parameter.hpp"

namespace pairgrad {

class Visitor;

/// A module is any struct whose `visit(Visitor&)` names what it holds.
template <class M>
concept Module = requires(M& module, Visitor& visitor) {
  module.visit(visitor);
};

/// One parameter or constant of a module, under its path: the names that lead to it, joined by '/'.
struct Member {
  std::string path;
  Parameter* parameter = nullptr;
  Tensor* constant = nullptr;

  Tensor value() const { return parameter ? Tensor(parameter->value().array()) : *constant; }
};

/// What a module's `visit` calls with each member: `v("norm", norm)`.
class Visitor {
 public:
  /// A parameter is trained and saved. An absent one is passed over.
  void operator()(std::string_view name, Parameter& parameter);
  /// A plain tensor is saved but not trained.
  void operator()(std::string_view name, Tensor& constant);

  template <Module M>
  void operator()(std::string_view name, M& module) {
    const std::size_t outer = prefix_.size();
    prefix_.append(name).push_back('/');
    module.visit(*this);
    prefix_.resize(outer);
  }
  template <class T>
  void operator()(std::string_view name, std::optional<T>& member) {
    if (member) (*this)(name, *member);
  }
  /// The elements are called name0, name1...
  template <class T>
  void operator()(std::string_view name, std::vector<T>& members) {
    for (std::size_t i = 0; i < members.size(); ++i) (*this)(std::string(name) + std::to_string(i), members[i]);
  }

  /// An option that changes what the weights mean but not their shapes. It is saved with them, and checked on loading.
  void setting(std::string_view name, std::string value) { settings_[prefix_ + std::string(name)] = std::move(value); }

 private:
  friend struct Members;
  void add(Member member);

  std::string prefix_;
  std::vector<Member> members_;
  std::set<std::string> paths_;
  std::map<std::string, std::string> settings_;
};

/// A module's members, in the order of `visit`. A function that takes this takes any module; it must not outlive it.
struct Members : std::vector<Member> {
  Members() = default;
  template <Module M>
  Members(const M& module) {
    Visitor visitor;
    const_cast<M&>(module).visit(visitor);  // `visit` only names things; MutableMembers is for changing them.
    swap(visitor.members_);
    settings.swap(visitor.settings_);
  }

  std::map<std::string, std::string> settings;  ///< By path
};

/// The same, for a function that changes the module.
struct MutableMembers : Members {
  template <Module M>
  MutableMembers(M& module) : Members(module) {}
};

/// Each parameter with its path, in the order of `visit`. One that is tied comes once, under its first.
std::vector<std::pair<std::string, Parameter>> named_parameters(const Members& module);

/// Whether `pattern` names `path` or a module above it. A '*' stands for any text: "block0", "*/bias".
bool path_matches(const std::string& pattern, const std::string& path);

/// Stops or resumes the training of the parameters that `pattern` matches. Throws if there is none.
void freeze(const Members& module, const std::string& pattern = "*");
void unfreeze(const Members& module, const std::string& pattern = "*");

namespace detail {
void untie(const MutableMembers& module, std::optional<DType> dtype);
}

/// A copy with parameters of its own. Those tied within the module stay tied to each other.
template <Module M>
M clone(M module) {
  detail::untie(module, std::nullopt);
  return module;
}

/// A clone whose parameters and float constants have another float type.
template <Module M>
M cast(M module, DType dtype) {
  detail::untie(module, dtype);
  return module;
}

}  // namespace pairgrad
