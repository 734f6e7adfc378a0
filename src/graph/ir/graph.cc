// Building a graph.

#include "tfmt/graph.h"

#include <algorithm>

#include "graph/ir/storage.h"
#include "graph/ops/layouts.h"
#include "graph/ops/ops.h"
#include "graph/ops/scaling.h"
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
  return results.empty() ? Invalid("it cannot have 0 results") : absl::OkStatus();
}

// Whether a small result can be worked out now.
bool Follows(const Graph& graph, const Node& node, const OpInfo& op) {
  if (node.op == "Shape") return true;
  const bool combines = op.kind == OpInfo::Kind::kPrimitive;
  return (!combines || node.op.starts_with("Reduce")) &&
         std::all_of(node.inputs.begin(), node.inputs.end(), [&](ValueId id) {
           const Value& input = graph.value(id);
           return input.data && !IsPacked(input) &&
                  (!combines || input.layout->element_count() <= kMostKnownElements);
         });
}

// The row-major layout that stores the values of `real`.
absl::StatusOr<Layout> StoredLayout(const Layout& real, const std::optional<Scaling>& scaling) {
  if (!scaling) return InFormat(real, {});
  TFMT_RETURN_IF_ERROR(CheckScaling(*scaling));
  if (real.dtype() != DType::kF32)
    return Invalid("its result is ", real.dtype(), ", and only f32 can be quantized");
  return Layout::Create(scaling->dtype, real.shape());
}

// Sets the layout of a known node's result, and its data if that follows.
absl::Status DescribeKnown(const Graph& graph, const Node& node, absl::Span<const Result> results,
                           Value& result) {
  if (results.size() > 1) return Invalid("it cannot have ", results.size(), " results");
  const auto shaped = [&](ValueId id) { return id == kNoValue || graph.value(id).layout; };
  const OpInfo& op = *FindOp(node.op);
  if (!std::all_of(node.inputs.begin(), node.inputs.end(), shaped)) {
    if (!node.post_ops.empty()) return Invalid("it cannot have post-ops");
    TFMT_RETURN_IF_ERROR(CheckForm(op, node.attributes, node.inputs.size()));
    if (results[0].stated) result.layout = *InFormat(*results[0].stated, {});
    return absl::OkStatus();
  }
  const Format format = results[0].format;
  TFMT_ASSIGN_OR_RETURN(const Layout real, Infer(graph, node));
  TFMT_ASSIGN_OR_RETURN(result.scaling, ResultScaling(graph, node, results[0].scaling));
  TFMT_ASSIGN_OR_RETURN(const Layout plain, StoredLayout(real, result.scaling));
  if (const std::optional<Layout>& stated = results[0].stated;
      stated && node.foreign && *InFormat(*stated, {}) != plain) {
    return Invalid("its result is ", plain.ToString(), ", not ", stated->ToString());
  }
  if (results[0].stated && node.foreign && result.scaling != results[0].scaling)
    return Invalid("its result does not have the scale and the zero point that are declared");
  if (op.kind == OpInfo::Kind::kReshape && format != Format())
    return Invalid("its result must be row-major, not ", format.name());
  const Value& first = graph.value(node.inputs[0]);
  if (op.kind == OpInfo::Kind::kReorder && IsPacked(first) && !node.attributes.contains("to")) {
    TFMT_ASSIGN_OR_RETURN(result.layout, InFormat(first, format));
    result.quantized = first.quantized && !format.is_encoded();
    return absl::OkStatus();
  }
  TFMT_ASSIGN_OR_RETURN(result.layout, format == Format() ? plain : InFormat(plain, format));
  if (format == Format() && !result.scaling && plain.element_count() <= kMostKnownElements &&
      Follows(graph, node, op)) {
    TFMT_ASSIGN_OR_RETURN(result.data, Compute(node, InputsOf(graph, node), plain));
  }
  return absl::OkStatus();
}

absl::Status DescribeForeign(const Graph& graph, const Node& node, absl::Span<const Result> results,
                             std::vector<Value>& made) {
  for (size_t i = 0; i < results.size(); ++i) {
    made[i].layout.reset();
    made[i].scaling.reset();
    if (!results[i].stated) continue;
    Layout stored = *results[i].stated;
    made[i].scaling = results[i].scaling;
    if (made[i].scaling) {
      TFMT_ASSIGN_OR_RETURN(
          stored, StoredLayout(*Layout::Create(DType::kF32, stored.shape()), made[i].scaling));
    }
    TFMT_ASSIGN_OR_RETURN(made[i].layout, InFormat(stored, results[i].format));
  }
  if (node.post_ops.empty()) return absl::OkStatus();
  if (made.size() > 1 || !made[0].layout) return Invalid("it cannot have post-ops");
  TFMT_ASSIGN_OR_RETURN(const Layout real,
                        Layout::Create(RealType(made[0]), made[0].layout->shape()));
  return InferPostOps(graph, node, real, false).status();
}

absl::Status Describe(const Graph& graph, Node& node, absl::Span<const Result> results,
                      std::vector<Value>& made) {
  if (FindOp(node.op) != nullptr) {
    absl::Status status = DescribeKnown(graph, node, results, made[0]);
    node.foreign = node.foreign && !status.ok();
    if (!node.foreign) return status;
  }
  node.foreign = true;
  return DescribeForeign(graph, node, results, made);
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
  absl::StatusOr<Layout> layout = Layout::Create(tensor.dtype(), tensor.shape(), tensor.format());
  if (!layout.ok() && !tensor.layout().is_encoded())
    layout = Layout::Create(tensor.dtype(), tensor.shape());
  absl::StatusOr<Tensor> data = layout.ok() ? To(tensor, *layout) : layout.status();
  if (!data.ok()) return Within(Cat("constant ", Quoted(name)), data.status());
  return AddValue({.name = std::string(name),
                   .layout = *std::move(layout),
                   .data = *std::move(data),
                   .quantized = tensor.quantization() != nullptr});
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
  }
  if (const absl::Status status = Describe(*this, node, results, made); !status.ok())
    return within(status);
  node.outputs.clear();
  for (Value& value : made) {
    TFMT_ASSIGN_OR_RETURN(node.outputs.emplace_back(), AddValue(std::move(value)));
  }
  return nodes_.emplace_back(std::move(node)).outputs;
}

absl::Status Graph::AddOutput(std::string_view name, ValueId value) {
  TFMT_RETURN_IF_ERROR(CheckText(name));
  if (value < 0 || value >= std::ssize(values_)) return Invalid("there is no value ", value);
  if (!output_names_.emplace(name).second)
    return Invalid("there is an output ", Quoted(name), " already");
  outputs_.emplace_back(name, value);
  return absl::OkStatus();
}

}  // namespace tfmt::graph
