// The text form. docs/file-format.md gives its grammar.

#include <algorithm>
#include <charconv>

#include "graph/ir/storage.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "graph/ops/scaling.h"

namespace tfmt::graph {
namespace {

std::string Word(std::string_view text) {
  const bool bare = !text.empty() && std::all_of(text.begin(), text.end(), IsWordLetter);
  return bare ? std::string(text) : JsonString(text);
}

template <typename Items, typename Spell>
std::string Joined(const Items& items, std::string_view separator, Spell spell) {
  std::string text;
  for (const auto& item : items) text += Cat(text.empty() ? "" : separator, spell(item));
  return text;
}

// The shortest text that reads back as the same number, and never as an integer.
std::string FloatText(double number) {
  char digits[32];
  const std::string text(digits, std::to_chars(digits, std::end(digits), number).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string AttributeText(const Attribute& attribute) {
  if (const auto* text = std::get_if<std::string>(&attribute)) return JsonString(*text);
  if (const auto* integers = std::get_if<Dims>(&attribute))
    return integers->size() == 1 ? Cat(integers->front()) : Cat(*integers);
  const auto& floats = *std::get_if<std::vector<double>>(&attribute);
  return floats.size() == 1 ? FloatText(floats[0]) : Cat("[", Joined(floats, ",", FloatText), "]");
}

std::string AttributesText(const Attributes& attributes) {
  const std::string list = Joined(attributes, ", ", [](const auto& pair) {
    return Cat(Word(pair.first), "=", AttributeText(pair.second));
  });
  return list.empty() ? "" : Cat(" {", list, "}");
}

std::string CallText(std::string_view op, std::string_view arguments,
                     const Attributes& attributes) {
  return Cat(Word(op), "(", arguments, ")", AttributesText(attributes));
}

std::string Declaration(const Value& value) {
  if (!value.layout) return Cat("%", Word(value.name), ": ?");
  std::string extents;
  for (int axis = 0; axis < value.layout->rank(); ++axis) {
    const bool symbol = !value.symbols.empty() && !value.symbols[axis].empty();
    extents += Cat(axis > 0 ? "," : "", symbol ? Word(value.symbols[axis]) + "=" : "",
                   value.layout->shape()[axis]);
  }
  Attributes scaling = value.scaling ? AttributesOf(*value.scaling) : Attributes();
  scaling.erase("to");
  return Cat("%", Word(value.name), ": ", value.layout->dtype(), "[", extents, "] ",
             Word(value.layout->format().name()), AttributesText(scaling));
}

std::string NodeText(const Graph& graph, const Node& node) {
  const auto name = [&](ValueId id) {
    return id == kNoValue ? "_" : "%" + Word(graph.value(id).name);
  };
  Attributes attributes = node.attributes;
  if (node.rewritten) attributes[kRewrittenAttribute] = Dims{1};
  size_t next = OwnInputCount(node);
  std::string text = Cat(
      Joined(node.outputs, ", ", [&](ValueId id) { return Declaration(graph.value(id)); }), " = ",
      CallText(node.op, Joined(absl::MakeConstSpan(node.inputs).first(next), ", ", name),
               attributes));
  for (const PostOp& post : node.post_ops) {
    const std::string arguments = post.operand == PostOp::Operand::kNone ? "_"
                                  : post.operand == PostOp::Operand::kLeft
                                      ? name(node.inputs[next++]) + ", _"
                                      : "_, " + name(node.inputs[next++]);
    text += " | " + CallText(post.op, arguments, post.attributes);
  }
  return text;
}

bool NeedsVersion2(const Graph& graph, const Node& node) {
  const auto is_new = [](const auto& call) { return Lists(kOperationsOfVersion2, call.op); };
  if (node.rewritten || HasScaledValues(graph, node) || (!node.foreign && is_new(node)) ||
      std::ranges::any_of(node.post_ops, is_new)) {
    return true;
  }
  const auto narrower = [&](ValueId id) {
    return RealType(graph.value(id)) != RealType(graph.value(node.inputs[0]));
  };
  return Is(graph, node, OpInfo::Kind::kPrimitive) &&
         std::any_of(node.inputs.begin(), node.inputs.begin() + OwnInputCount(node), narrower);
}

}  // namespace

std::string Graph::ToString() const {
  const bool is_new =
      std::ranges::any_of(nodes_, [&](const Node& node) { return NeedsVersion2(*this, node); });
  std::string text = Cat(kTextHeader, is_new ? 2 : 1, "\n");
  for (ValueId id = 0; id < std::ssize(values_); ++id) {
    const Value& own = values_[id];
    if (own.producer < 0) {
      text += Cat(IsConstant(own) ? "constant " : "input ", Declaration(own), "\n");
    } else if (nodes_[own.producer].outputs[0] == id) {
      text += NodeText(*this, nodes_[own.producer]) + "\n";
    }
  }
  for (const auto& [name, id] : outputs_)
    text += Cat("output ", Word(name), " = %", Word(values_[id].name), "\n");
  return text;
}

}  // namespace tfmt::graph
