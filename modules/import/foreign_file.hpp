#pragma once

#include "../../framework/io/arrays.hpp"

namespace pairgrad::detail {

/// Another framework's file of weights, with single slashes between the parts of its names.
class ForeignFile {
 public:
  ForeignFile(std::filesystem::path path, const std::string& prefix);

  const std::string& prefix() const { return prefix_; }
  /// Every name, and how the file writes it.
  const Metadata& names() const { return names_; }
  /// Whether it has this name under the prefix.
  bool has(const std::string& name) const { return names_.contains(prefix_.empty() ? name : prefix_ + '/' + name); }
  /// The wanted arrays under the prefix, by their whole names.
  NamedTensors read(const std::function<bool(const std::string&)>& wanted) const;

  /// A start of one of the names, in quotes and with the file's own separator.
  std::string as_written(const std::string& name, std::string start) const;
  [[noreturn]] void refuse_prefix(std::vector<std::string> fitting) const;

 private:
  std::filesystem::path path_;
  std::string given_prefix_;
  std::string prefix_;
  Metadata names_;
};

}  // namespace pairgrad::detail
