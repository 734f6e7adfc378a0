// Building a graph.

#include "tfmt/graph.h"

#include <algorithm>

#include "graph/ir/storage.h"
#include "graph/ops/layouts.h"
#include "graph/ops/ops.h"
#include "tfmt/reorder.h"

namespace tfmt::graph {
namespace {

// Keeps text from being changed by the text form, and names within what an archive takes.
absl::Status CheckText(std::string_view text) {
  constexpr size_t kMostBytes = 16'000;
  if (text.size() <= kMostBytes && IsUtf8(text)) return absl::OkStatus();
  return Invalid(Quoted(text), " is not UTF-8 of at most ", kMostBytes, " bytes");
}

absl::Status CheckNode(const Graph& graph, const Node& node, absl::Span<const Result> results) {
  TFMT_RETURN_IF_ERROR(CheckText(node.op));
  for (const Result& result : results) TFMT_RETURN_IF_ERROR(CheckText(result.name));
  for (const ValueId id : node.inputs) {
    if (id < kNoValue || id >= std::ssize(graph.values())) return Invalid("there is no value ", id);
  }
  const bool known = FindOp(node.op) != nullptr;
  if (results.empty() || (known && results.size() > 1))
    return Invalid("it cannot have ", results.size(), " results");
  if (known && std::count(node.inputs.begin(), node.inputs.end(), kNoValue) > 0)
    return Invalid("it cannot leave out an input before another");
  if (OpOf(graph, node) == nullptr && !node.post_ops.empty())
    return Invalid("it cannot have post-ops");
  return absl::OkStatus();
}

// Sets the layout of a known node's result, and its data if that follows.
absl::Status Describe(const Graph& graph, const Node& node, Format format, Value& result) {
  const OpInfo& op = *FindOp(node.op);
  bool all_known = op.kind != OpInfo::Kind::kPrimitive;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& input = graph.value(node.inputs[i]);
    if (!input.data && i >= op.first_parameter) {
      return absl::UnimplementedError(
          Cat("its input ", Quoted(input.name), " must follow from constants and shapes"));
    }
    all_known = all_known && (input.data || node.op == "Shape");
  }
  const std::vector<Tensor> inputs = InputsOf(graph, node);
  TFMT_ASSIGN_OR_RETURN(const Layout plain, Infer(op, node, inputs));
  if (op.kind == OpInfo::Kind::kReshape && format != Format())
    return Invalid("its result is row-major, not ", format.name());
  TFMT_ASSIGN_OR_RETURN(result.layout, InFormat(plain, format));
  if (all_known && format == Format() && plain.element_count() <= kMostKnownElements) {
    TFMT_ASSIGN_OR_RETURN(result.data, Compute(node, inputs, plain));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ValueId> Graph::AddValue(Value value) {
  TFMT_RETURN_IF_ERROR(CheckText(value.name));
  names_.try_emplace(kGraphTensor, 0);
  const std::string stem = value.name;
  while (!names_.try_emplace(value.name, 0).second) value.name = Cat(stem, ".", ++names_[stem]);
  values_.push_back(std::move(value));
  return static_cast<ValueId>(values_.size() - 1);
}

absl::StatusOr<ValueId> Graph::AddInput(std::string_view name, const Layout& layout,
                                        std::vector<std::string> symbols) {
  if (name == kGraphTensor || names_.contains(std::string(name)))
    return Invalid("the name ", Quoted(name), " is taken");
  if (symbols.empty()) symbols.resize(layout.rank());
  if (std::ssize(symbols) != layout.rank())
    return Invalid("input ", Quoted(name), " needs one symbol per axis of ", layout.shape());
  Value input = {.name = std::string(name), .from_inputs = true};
  for (const std::string& symbol : symbols) {
    TFMT_RETURN_IF_ERROR(CheckText(symbol));
    input.symbolic = input.symbolic || !symbol.empty();
  }
  input.symbols = std::move(symbols);
  TFMT_ASSIGN_OR_RETURN(input.layout, InFormat(layout, layout.format()));
  TFMT_ASSIGN_OR_RETURN(const ValueId id, AddValue(std::move(input)));
  return inputs_.emplace_back(id);
}

absl::StatusOr<ValueId> Graph::AddConstant(std::string_view name, const Tensor& tensor) {
  const DType dtype = tensor.quantization() != nullptr ? DType::kF32 : tensor.dtype();
  absl::StatusOr<Layout> layout = Layout::Create(dtype, tensor.shape(), tensor.format());
  if (!layout.ok() || layout->is_encoded()) layout = Layout::Create(dtype, tensor.shape());
  TFMT_ASSIGN_OR_RETURN(Tensor data, To(tensor, *layout));
  return AddValue({std::string(name), *layout, std::move(data)});
}

absl::StatusOr<ValueId> Graph::Add(std::string_view op, std::vector<ValueId> inputs,
                                   Attributes attributes, const Result& result) {
  TFMT_ASSIGN_OR_RETURN(
      const std::vector<ValueId> outputs,
      AddNode({std::string(op), std::move(inputs), std::move(attributes)}, {result}));
  return outputs[0];
}

absl::StatusOr<std::vector<ValueId>> Graph::AddNode(Node node, absl::Span<const Result> results) {
  const auto within = [&](const absl::Status& status) {
    const bool named = !results.empty() && !results[0].name.empty();
    return Within(Cat(Printable(node.op), named ? " " + Quoted(results[0].name) : ""), status);
  };
  if (const absl::Status status = CheckNode(*this, node, results); !status.ok())
    return within(status);
  std::vector<Value> made;
  for (const Result& result : results) {
    Value& value = made.emplace_back(Value{result.name.empty() ? LowerCase(node.op) : result.name});
    value.producer = static_cast<int>(nodes_.size());
    for (const ValueId id : node.inputs) {
      value.from_inputs = value.from_inputs || (id != kNoValue && values_[id].from_inputs);
      value.symbolic = value.symbolic || (id != kNoValue && values_[id].symbolic);
    }
    if (OpOf(*this, node) != nullptr) {
      if (const absl::Status status = Describe(*this, node, result.format, value); !status.ok())
        return within(status);
    } else if (result.stated) {
      value.layout = *InFormat(*result.stated, {});
    }
  }
  node.outputs.clear();
  for (Value& value : made) {
    TFMT_ASSIGN_OR_RETURN(node.outputs.emplace_back(), AddValue(std::move(value)));
  }
  return nodes_.emplace_back(std::move(node)).outputs;
}

absl::Status Graph::AddOutput(std::string_view name, ValueId value) {
  TFMT_RETURN_IF_ERROR(CheckText(name));
  if (value < 0 || value >= std::ssize(values_)) return Invalid("there is no value ", value);
  for (const auto& [taken, id] : outputs_) {
    if (taken == name) return Invalid("there is an output ", Quoted(name), " already");
  }
  outputs_.emplace_back(name, value);
  return absl::OkStatus();
}

}  // namespace tfmt::graph
