#include "graph/ops/choices.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/layouts.h"
#include "graph/ops/ops.h"
#include "tfmt/plan.h"

namespace tfmt::graph {
namespace {

bool IsUsable(const Graph& graph, const Node& node, const Choice& choice) {
  const auto holds = [&](ValueId id, std::optional<Format> format) {
    return !format || InFormat(*graph.value(id).layout, *format).ok();
  };
  return std::isfinite(choice.cost) && holds(node.outputs[0], choice.output) &&
         std::equal(node.inputs.begin(), node.inputs.end(), choice.inputs.begin(),
                    choice.inputs.end(), holds);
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

double Target::ReorderCost(const Layout& from, const Layout& to) const {
  const absl::StatusOr<Plan> plan = Plan::Create(from, to);
  return plan.ok() ? plan->EstimatedCycles()
                   : static_cast<double>(from.size_bytes() + to.size_bytes());
}

std::vector<Choice> ChoicesOf(const Graph& graph, const Node& node, const Target& target,
                              absl::Span<const Format> input_formats) {
  const OpInfo* op = OpOf(graph, node);
  // What is known before a run is not computed in it.
  if (graph.value(node.outputs[0]).data)
    return {{std::vector<std::optional<Format>>(node.inputs.size())}};
  std::vector<Choice> choices;
  if (op != nullptr && op->kind == OpInfo::Kind::kTranspose) {
    choices = TransposeChoices(graph, node, input_formats);
  } else if (op != nullptr && op->kind != OpInfo::Kind::kReshape) {
    choices = target.Choices(graph, node);
    std::erase_if(choices, [&](const Choice& choice) { return !IsUsable(graph, node, choice); });
  }
  if (choices.empty()) choices.push_back({{node.inputs.size(), Format()}});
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
    return SameBytes(*graph.value(id).layout, *InFormat(*graph.value(id).layout, *format));
  };
  return lies_as(node.outputs[0], choice.output) &&
         std::equal(node.inputs.begin(), node.inputs.end(), choice.inputs.begin(), lies_as);
}

bool Accepts(const Target& target, const Graph& graph, const Node& node) {
  if (Is(graph, node, OpInfo::Kind::kReorder) || Is(graph, node, OpInfo::Kind::kTranspose) ||
      (target.MixesFormats() && Is(graph, node, OpInfo::Kind::kElementwise))) {
    return true;
  }
  const std::vector<Choice> choices = ChoicesOf(graph, node, target);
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
    choice.inputs.push_back(alike ? std::optional(format) : std::nullopt);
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
