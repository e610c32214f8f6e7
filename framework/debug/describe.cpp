#include "describe.hpp"

#include "../autodiff/recording.hpp"
#include "table.hpp"

namespace pairgrad {
namespace {

std::string as_label(std::string_view text) {
  std::string label;
  for (const char c : text) {
    if (c == '"' || c == '\\') label += '\\';
    label += c == '\n' ? "\\n" : c == '&' ? "&amp;" : std::string(1, c);
  }
  return label;
}

// Each tensor is drawn as the operation that made it, and goes by its slot.
class Drawing {
 public:
  Drawing(const Recording& recording, const Members& module) : recording_(recording) {
    std::map<Index, std::string> paths;
    for (const auto& [path, parameter] : named_parameters(module)) paths[parameter.identity()] = path;
    for (const auto& [parameter, slot] : recording.imports()) {
      declare(slot, paths.try_emplace(parameter.owner, "parameter").first->second, "plain");
    }
    // A region's node only repeats results that were drawn at their calls.
    for (const Recording::Node& node : recording.nodes()) {
      for (const Index output : node.outputs) {
        if (output == untracked || !declare(output, node.name, "box")) continue;
        for (const Index input : node.inputs) {
          if (input == untracked) continue;
          declare(input, "input", "ellipse");
          edges_ += fmt::format("{} -> {}\n", input, output);
        }
      }
    }
  }

  std::string text() const { return "digraph tape {\n" + nodes_ + edges_ + "}\n"; }

 private:
  bool declare(Index slot, std::string_view title, std::string_view outline) {
    if (!declared_.insert(slot).second) return false;
    nodes_ +=
        fmt::format("{} [label=\"{}\\n{}\" shape={}]\n", slot, as_label(title), recording_.slot(slot).shape, outline);
    return true;
  }

  const Recording& recording_;
  std::set<Index> declared_;
  std::string nodes_, edges_;
};

}  // namespace

std::string summary(const Members& module) {
  Table table{{"path", "shape", "type", "count"}};
  std::map<Index, std::string> first_paths;
  Index total = 0;
  Index trainable = 0;
  for (const Member& member : module) {
    const Tensor value = member.value();
    std::string note = "constant";
    if (member.parameter) {
      const auto [first, is_new] = first_paths.try_emplace(member.parameter->identity(), member.path);
      note = !is_new ? "tied to " + first->second : member.parameter->frozen() ? "frozen" : "";
      total += is_new ? value.size() : 0;
      trainable += note.empty() ? value.size() : 0;
    }
    table.push_back(
        {member.path, to_string(value.shape()), to_string(value.dtype()), std::to_string(value.size()), note});
  }
  return fmt::format("{}\n{} parameters, {} of them trainable", format_table(table, "<<<><"), total, trainable);
}

std::string graphviz(const Tape& tape, const Members& module) {
  require(tape.recording().is_open(), "graphviz: backward has emptied this tape; draw it before calling backward");
  return Drawing(tape.recording(), module).text();
}

}  // namespace pairgrad
