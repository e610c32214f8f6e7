#include "pairgrad/framework/debug/describe.hpp"

#include "pairgrad/framework/debug/table.hpp"
#include "pairgrad/framework/recording.hpp"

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

// Each tensor is drawn as the operation that made it, and goes by its trace.
class Drawing {
 public:
  explicit Drawing(const Members& module) {
    for (const Member& member : module) {
      if (member.parameter) paths_.try_emplace(member.parameter->identity(), member.path);
    }
  }

  void draw(const Recording& recording, std::size_t count) {
    for (const Recording::Node& node : std::span(recording.nodes()).first(count)) {
      for (const Index input : node.inputs) declare_if_leaf(recording, input);
      if (node.inside) {
        nodes_ += fmt::format("subgraph cluster_{} {{\nlabel=\"{}\"\n", clusters_++, as_label(node.name));
        draw(*node.inside->recording, node.inside->nodes);
        nodes_ += "}\n";
      }
      for (Index i = 0; i < node.outputs; ++i) {
        const Recording::Slot& output = recording.slot(node.first_output + i);
        nodes_ += declaration(output, node.name, "box");
        if (node.inside) {
          connect(*node.inside->recording, node.inside->results[i], output);
        } else {
          for (const Index input : node.inputs) connect(recording, input, output);
        }
      }
    }
  }

  std::string text() const { return "digraph tape {\n" + leaves_ + nodes_ + edges_ + "}\n"; }

 private:
  static std::string name_of(const Recording::Slot& slot) {
    return fmt::format("\"{} {}\"", slot.origin.owner, slot.origin.slot);
  }

  std::string declaration(const Recording::Slot& slot, std::string_view title, std::string_view outline) {
    declared_.insert(slot.origin);
    return fmt::format("{} [label=\"{}\\n{}\" shape={}]\n", name_of(slot), as_label(title), slot.shape, outline);
  }

  void declare_if_leaf(const Recording& recording, Index slot) {
    if (slot == Recording::untracked || declared_.contains(recording.slot(slot).origin)) return;
    const Recording::Slot& leaf = recording.slot(slot);
    leaves_ += leaf.origin.owner == Trace::parameter
                   ? declaration(leaf, paths_.try_emplace(leaf.origin.slot, "parameter").first->second, "plain")
                   : declaration(leaf, "input", "ellipse");
  }

  void connect(const Recording& recording, Index from, const Recording::Slot& to) {
    if (from != Recording::untracked) edges_ += fmt::format("{} -> {}\n", name_of(recording.slot(from)), name_of(to));
  }

  std::map<Index, std::string> paths_;
  std::set<Trace> declared_;
  std::string leaves_, nodes_, edges_;
  int clusters_ = 0;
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
  require(!tape.recording().closed(), "graphviz: backward has emptied this tape; draw it before calling backward");
  Drawing drawing(module);
  drawing.draw(tape.recording(), tape.recording().nodes().size());
  return drawing.text();
}

}  // namespace pairgrad
