// A graph for Graphviz.

#include "absl/strings/str_replace.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"

namespace tfmt::graph {
namespace {

// Graphviz reads escapes and character entities in labels.
std::string LabelText(std::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
}

std::string LayoutText(const Value& value) {
  return value.layout ? LabelText(value.layout->ToString()) : "?";
}

}  // namespace

std::string Graph::ToDot() const {
  std::map<std::string, int> colours = {{Format().name(), 0}};
  std::string text =
      "digraph {\n  node [shape=box, style=filled, colorscheme=set312, fontname=Helvetica];\n";
  for (ValueId id = 0; id < std::ssize(values_); ++id) {
    const Value& own = values_[id];
    if (IsConstant(own)) continue;
    const int colour =
        colours.try_emplace(FormatOf(own).name(), colours.size()).first->second % 12 + 1;
    std::string label = "input " + LabelText(own.name);
    std::string weights;
    std::string_view shape = "oval";
    if (own.producer >= 0) {
      const Node& node = nodes_[own.producer];
      label = LabelText(node.op);
      shape = node.op == "Reorder" ? "hexagon" : "box";
      for (const PostOp& post : node.post_ops) label += " + " + post.op;
      label += "\\n" + LabelText(own.name);
      for (const ValueId input : node.inputs) {
        if (input == kNoValue) continue;
        const Value& from = values_[input];
        if (!IsConstant(from)) text += Cat("  v", input, " -> v", id, ";\n");
        if (IsConstant(from) && from.layout->rank() > 1)
          weights += "\\nconstant " + LayoutText(from);
      }
    }
    text += Cat("  v", id, " [label=\"", label, "\\n", LayoutText(own), weights,
                "\", fillcolor=", colour, ", shape=", shape, "];\n");
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    text += Cat("  o", i, " [label=\"output ", LabelText(outputs_[i].first),
                "\", shape=oval, style=solid];\n");
    if (!IsConstant(values_[outputs_[i].second]))
      text += Cat("  v", outputs_[i].second, " -> o", i, ";\n");
  }
  return text + "}\n";
}

}  // namespace tfmt::graph
