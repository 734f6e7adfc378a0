#include "graph/ops/support.h"

#include <algorithm>
#include <set>

#include "graph/ops/choices.h"
#include "graph/ops/onnx_names.h"
#include "graph/ops/rewriter.h"
#include "io/archive/file_type.h"

namespace tfmt::graph {
namespace {

bool IsUnknown(const Node& node, const Target* target) {
  return node.foreign && !IsDeferred(node) && (target == nullptr || !IsTargetsOwn(*target, node));
}

}  // namespace

std::vector<std::string> UnknownNames(const Graph& graph, const Target* target) {
  std::set<std::string> seen;
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (IsUnknown(node, target) && seen.insert(node.op).second) names.push_back(node.op);
  }
  return names;
}

absl::Status CheckSpelling(const std::string& op, const Target* target) {
  std::vector<std::string> names =
      target != nullptr ? target->Operators() : std::vector<std::string>();
  for (std::string& name : OpNames()) names.push_back(std::move(name));
  for (const std::string_view name : SplitText(Trim(kOnnxNames), ' ')) names.emplace_back(name);
  // The importer puts a domain before a name, or its reason in brackets after it.
  if (std::ranges::count(names, op) > 0 || op.find_first_of(".(") != std::string::npos)
    return absl::OkStatus();
  // Users' own operators have names such as Norm and Rope, so only a very near name is a mistake.
  std::erase_if(names, [&](const std::string& name) {
    return LowerCase(op) != LowerCase(name) && (op.size() < 4 || !DiffersByOneSlip(op, name));
  });
  const std::string suggestion = Suggestion(op, names);
  if (suggestion.empty()) return absl::OkStatus();
  return Invalid("there is no operator ", Quoted(op), suggestion,
                 " If it is your own, list it in the operators of your target");
}

absl::Status CheckForMistakes(const Graph& graph, const Target& target) {
  for (const std::string& name : UnknownNames(graph, &target))
    TFMT_RETURN_IF_ERROR(CheckSpelling(name, &target));
  const auto shaped = [&](ValueId id) { return id == kNoValue || graph.value(id).layout; };
  for (const Node& node : graph.nodes()) {
    if (IsUnknown(node, &target) && FindOp(node.op) != nullptr &&
        std::ranges::all_of(node.inputs, shaped)) {
      return Invalid(
          std::string(WhyForeign(graph, node).message()),
          "; if your runtime has it in this form, list it in the operators of your target");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckKnown(const Graph& graph, const Target* target) {
  if (graph.outputs().empty()) return Invalid("the graph has no outputs");
  std::string list;
  for (const std::string& name : UnknownNames(graph, target))
    list += Cat(list.empty() ? "" : ", ", Printable(name));
  if (list.empty()) return absl::OkStatus();
  const auto shaped = [&](ValueId id) { return id == kNoValue || graph.value(id).layout; };
  for (const Node& node : graph.nodes()) {
    if (!IsUnknown(node, target) || FindOp(node.op) == nullptr ||
        !std::all_of(node.inputs.begin(), node.inputs.end(), shaped)) {
      continue;
    }
    list += Cat("; ", std::string(WhyForeign(graph, node).message()));
    break;
  }
  return absl::UnimplementedError("the graph has unsupported operations: " + list);
}

}  // namespace tfmt::graph
