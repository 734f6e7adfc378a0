#include "graph/ops/choices.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/constants.h"
#include "graph/ops/layouts.h"
#include "graph/ops/ops.h"
#include "graph/ops/rewriter.h"

namespace tfmt::graph {
namespace {

// What an encoding can hold, and what a rewrite makes, shows only when that is tried.
absl::Status CheckHolds(const Graph& graph, ValueId id, std::optional<Format> format,
                        bool rewrites) {
  if (id == kNoValue || !format || FormatOf(graph.value(id)) == *format) return absl::OkStatus();
  const Value& source = graph.value(BehindReorders(graph, id));
  if (IsConstant(source) && (rewrites || format->is_encoded())) return absl::OkStatus();
  return Within(Quoted(source.name), InFormat(source, *format).status());
}

absl::Status CheckUsable(const Graph& graph, const Node& node, const Choice& choice) {
  if (!std::isfinite(choice.cost)) return Invalid("its cost is ", choice.cost);
  if (choice.inputs.size() != node.inputs.size() ||
      choice.other_outputs.size() >= node.outputs.size()) {
    return Invalid(
        "the node has ", CountText(std::ssize(node.inputs), "input"), " and ",
        CountText(std::ssize(node.outputs), "result"), ", and the choice has formats for ",
        choice.inputs.size(), " and ", choice.other_outputs.size() + 1,
        OwnInputCount(node) < node.inputs.size() ? "; its last inputs are the operands of post-ops"
                                                 : "");
  }
  for (size_t i = 0; i < node.outputs.size(); ++i)
    TFMT_RETURN_IF_ERROR(
        InFormat(*graph.value(node.outputs[i]).layout, OutputOf(choice, i)).status());
  for (size_t i = 0; i < node.inputs.size(); ++i)
    TFMT_RETURN_IF_ERROR(
        CheckHolds(graph, node.inputs[i], choice.inputs[i], choice.rewrite != nullptr));
  return choice.rewrite ? absl::OkStatus() : ConstantsFor(graph, node, choice).status();
}

absl::StatusOr<std::vector<Choice>> AskTarget(const Graph& graph, const Node& node,
                                              const Target& target) {
  const auto encodes = [](std::optional<Format> format) { return format && format->is_encoded(); };
  std::vector<Choice> choices = target.Choices(graph, node);
  absl::Status refusal;  // The first that row-major must not hide.
  std::erase_if(choices, [&](const Choice& choice) {
    const absl::Status status = CheckUsable(graph, node, choice);
    if (node.foreign || !choice.fields.empty() ||
        std::any_of(choice.inputs.begin(), choice.inputs.end(), encodes))
      refusal.Update(status);
    return !status.ok();
  });
  if (!choices.empty() || refusal.ok()) return choices;
  return Within(Cat("none of the target's choices fits ", Printable(node.op), " ",
                    Quoted(graph.value(node.outputs[0]).name)),
                refusal);
}

// Row-major, except that packed constants stay as they are.
Choice PlainChoice(const Graph& graph, const Node& node) {
  Choice choice;
  for (const ValueId id : node.inputs) {
    const bool packed = id != kNoValue && IsPacked(graph.value(BehindReorders(graph, id)));
    choice.inputs.push_back(packed ? std::nullopt : std::optional(Format()));
  }
  return choice;
}

Choice AsItLies(const Graph& graph, const Node& node) {
  Choice choice = {{}, FormatOf(graph.value(node.outputs[0]))};
  for (const ValueId id : node.inputs) {
    const bool stays = id == kNoValue || IsConstant(graph.value(id));
    choice.inputs.push_back(stays ? std::nullopt : std::optional(FormatOf(graph.value(id))));
  }
  for (size_t i = 1; i < node.outputs.size(); ++i)
    choice.other_outputs.push_back(FormatOf(graph.value(node.outputs[i])));
  return choice;
}

std::vector<Choice> TransposeChoices(const Graph& graph, const Node& node,
                                     absl::Span<const Format> input_formats) {
  const Layout& input = *graph.value(node.inputs[0]).layout;
  const std::vector<int> order = PermutationOf({node.attributes}, input.rank());
  std::vector<Format> formats = {Format()};
  for (const Format format : input_formats) {
    if (std::count(formats.begin(), formats.end(), format) == 0) formats.push_back(format);
  }
  std::vector<Choice> choices;
  for (const Format format : formats) {
    if (const auto output = TransposedFormat(*InFormat(input, format), order))
      choices.push_back({{format}, *output});
  }
  return choices;
}

}  // namespace

bool IsTargetsOwn(const Target& target, const Node& node) {
  if (!node.foreign) return false;
  if (node.rewritten) return true;
  const std::vector<std::string> names = target.Operators();
  return std::count(names.begin(), names.end(), node.op) > 0;
}

absl::Status StateResults(const Target& target, const Graph& graph, Node node,
                          std::vector<Result>& results) {
  node.outputs.clear();
  if (!HasLayouts(graph, node)) return absl::OkStatus();
  const std::string name = Cat(Printable(node.op), " ", Quoted(results[0].name));
  TFMT_ASSIGN_OR_RETURN(const std::vector<Layout> layouts,
                        Within(name, target.InferResults(graph, node)));
  if (!layouts.empty() && layouts.size() != results.size()) {
    return Invalid(name, " has ", CountText(std::ssize(results), "result"),
                   ", and the target inferred ", layouts.size());
  }
  for (size_t i = 0; i < layouts.size(); ++i) results[i].stated = layouts[i];
  return absl::OkStatus();
}

bool HasLayouts(const Graph& graph, const Node& node) {
  const auto shaped = [&](ValueId id) { return id == kNoValue || graph.value(id).layout; };
  return std::all_of(node.inputs.begin(), node.inputs.end(), shaped) &&
         std::all_of(node.outputs.begin(), node.outputs.end(), shaped);
}

absl::StatusOr<std::vector<Choice>> ChoicesOf(const Graph& graph, const Node& node,
                                              const Target& target,
                                              absl::Span<const Format> input_formats) {
  const OpInfo* op = OpOf(graph, node);
  // What is known before a run is not computed in it.
  if (graph.value(node.outputs[0]).data)
    return std::vector<Choice>{{std::vector<std::optional<Format>>(node.inputs.size())}};
  if (node.rewritten) return std::vector{AsItLies(graph, node)};
  std::vector<Choice> choices;
  if (op != nullptr && op->kind == OpInfo::Kind::kTranspose) {
    if (!IsPacked(graph.value(BehindReorders(graph, node.inputs[0]))))
      choices = TransposeChoices(graph, node, input_formats);
  } else if (op != nullptr ? op->kind != OpInfo::Kind::kReshape
                           : IsTargetsOwn(target, node) && HasLayouts(graph, node)) {
    TFMT_ASSIGN_OR_RETURN(choices, AskTarget(graph, node, target));
  }
  if (choices.empty()) choices.push_back(PlainChoice(graph, node));
  for (Choice& choice : choices) {
    // A parameter is read when the graph is built, and a reorder would hide it.
    for (size_t i = op != nullptr ? op->first_parameter : OpInfo::kAny; i < choice.inputs.size();
         ++i)
      choice.inputs[i].reset();
  }
  return choices;
}

bool Follows(const Graph& graph, const Node& node, const Choice& choice) {
  const auto lies_as = [&](ValueId id, std::optional<Format> format) {
    if (id == kNoValue || !format || FormatOf(graph.value(id)) == *format) return true;
    const absl::StatusOr<Layout> wanted = InFormat(graph.value(id), *format);
    return wanted.ok() && SameBytes(*graph.value(id).layout, *wanted);
  };
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!lies_as(node.outputs[i], OutputOf(choice, i))) return false;
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!lies_as(node.inputs[i], InputFormatOf(graph, node, choice, i))) return false;
  }
  return !choice.rewrite && choice.op.empty() && HasFieldsFilled(graph, node, choice);
}

bool Accepts(const Target& target, const Graph& graph, const Node& node) {
  if (Is(graph, node, OpInfo::Kind::kReorder) || Is(graph, node, OpInfo::Kind::kTranspose) ||
      (target.MixesFormats() && Is(graph, node, OpInfo::Kind::kElementwise))) {
    return true;
  }
  const std::vector<Choice> choices =
      ChoicesOf(graph, node, target).value_or(std::vector<Choice>());
  return std::any_of(choices.begin(), choices.end(),
                     [&](const Choice& choice) { return Follows(graph, node, choice); });
}

ValueId BehindReorders(const Graph& graph, ValueId value) {
  while (value != kNoValue && graph.value(value).producer >= 0) {
    const Node& node = graph.nodes()[graph.value(value).producer];
    if (!IsPureReorder(graph, node)) break;
    value = node.inputs[0];
  }
  return value;
}

Choice Uniform(const Graph& graph, const Node& node, Format format, double cost) {
  const Layout& result = *graph.value(node.outputs[0]).layout;
  const bool broadcasts = !Is(graph, node, OpInfo::Kind::kMovement);
  Choice choice = {{}, format, cost};
  for (const ValueId id : node.inputs) {
    const Layout& input = *graph.value(id).layout;
    const bool alike = broadcasts ? input.shape() == result.shape() : input.rank() == result.rank();
    choice.inputs.push_back(alike && !IsPacked(graph.value(BehindReorders(graph, id)))
                                ? std::optional(format)
                                : std::nullopt);
  }
  return choice;
}

double BytesTouched(const Graph& graph, const Node& node, Format format) {
  const Layout& result = *graph.value(node.outputs[0]).layout;
  const auto passes =
      static_cast<double>(Is(graph, node, OpInfo::Kind::kMovement) ? 2 : node.inputs.size() + 1);
  return passes * static_cast<double>(InFormat(result, format).value_or(result).size_bytes());
}

}  // namespace tfmt::graph
