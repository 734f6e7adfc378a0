#include "graph/ops/ops.h"

#include <algorithm>
#include <cassert>
#include <numeric>
#include <unordered_map>

#include "base/arithmetic.h"
#include "graph/ops/layouts.h"
#include "layout/map_checks.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

const std::unordered_map<std::string_view, const OpInfo*>& OpsByName() {
  static const auto& by_name = *[] {
    auto* table = new std::unordered_map<std::string_view, const OpInfo*>;
    for (const auto ops : {ElementwiseOps(), CastOps(), MovementOps(), PadOps(), IndexOps(),
                           ScatterOps(), ResizeOps(), ReductionOps(), WindowOps()}) {
      for (const OpInfo& op : ops) table->emplace(op.name, &op);
    }
    return table;
  }();
  return by_name;
}

// What an attribute of `type` must be, or nothing if `value` is that.
std::string_view UnmetType(char type, const Attribute& value) {
  const auto* integers = std::get_if<Dims>(&value);
  const auto* floats = std::get_if<std::vector<double>>(&value);
  const size_t count = integers != nullptr ? integers->size()
                       : floats != nullptr ? floats->size()
                                           : 0;
  const bool text = std::holds_alternative<std::string>(value);
  switch (type) {
    case 's':
      return text ? "" : "text";
    case 'n':
      return integers != nullptr && count == 1 ? "" : "one whole number";
    case 'i':
      return integers != nullptr ? "" : "whole numbers";
    case 'f':
      return count == 1 ? "" : "a number";
    default:
      return text ? "numbers" : "";
  }
}

absl::StatusOr<Layout> InferAlone(const OpInfo& op, const Attributes& attributes,
                                  absl::Span<const Tensor> inputs) {
  TFMT_RETURN_IF_ERROR(CheckForm(op, attributes, inputs.size()));
  return op.infer({attributes, inputs});
}

constexpr uint64_t kOutlineElement = 0;

template <typename List>
absl::StatusOr<List> ElementsOf(const Tensor& tensor, DType dtype) {
  if (tensor.layout().element_count() > kMostKnownElements)
    return absl::UnimplementedError(Cat("a parameter of over ", kMostKnownElements, " numbers"));
  TFMT_ASSIGN_OR_RETURN(const Tensor plain, To(tensor, Format(), dtype));
  const auto* first = static_cast<const typename List::value_type*>(plain.data());
  return List(first, first + plain.layout().element_count());
}

Tensor InputOf(const Graph& graph, ValueId id) {
  const Value& value = graph.value(id);
  if (value.data && !IsPacked(value)) return *value.data;
  return Outline(RealType(value), value.layout->shape());
}

}  // namespace

Dims OpCall::Ints(const std::string& key, const Dims& otherwise) const {
  const Dims* integers = Has(key) ? std::get_if<Dims>(&attributes.at(key)) : nullptr;
  return integers != nullptr ? *integers : otherwise;
}

int64_t OpCall::Int(const std::string& key, int64_t otherwise) const {
  const Dims integers = Ints(key);
  return integers.empty() ? otherwise : integers[0];
}

double OpCall::Float(const std::string& key, double otherwise) const {
  if (const Dims integers = Ints(key); !integers.empty()) return static_cast<double>(integers[0]);
  const auto* floats = Has(key) ? std::get_if<std::vector<double>>(&attributes.at(key)) : nullptr;
  return floats == nullptr || floats->empty() ? otherwise : floats->front();
}

std::string OpCall::Text(const std::string& key, const std::string& otherwise) const {
  const auto* text = Has(key) ? std::get_if<std::string>(&attributes.at(key)) : nullptr;
  return text != nullptr ? *text : otherwise;
}

absl::StatusOr<int> OpCall::Axis(const std::string& key, int64_t otherwise, int rank) const {
  return ResolveAxis(static_cast<int>(std::clamp<int64_t>(Int(key, otherwise), -999, 999)), rank);
}

absl::StatusOr<std::vector<bool>> OpCall::AxisFlags(int rank) const {
  std::vector<bool> flags(rank);
  for (const int64_t given : Ints("axes")) {
    TFMT_ASSIGN_OR_RETURN(const int axis, Axis("", given, rank));
    if (flags[axis]) return Invalid("the axes ", Ints("axes"), " name one twice");
    flags[axis] = true;
  }
  return flags;
}

absl::StatusOr<Dims> OpCall::Parameter(size_t input) const {
  const Tensor& tensor = inputs[input];
  if (IsFloat(tensor.dtype()))
    return Invalid("input ", input, " must be integers, not ", tensor.dtype());
  return ElementsOf<Dims>(tensor, DType::kS64);
}

absl::StatusOr<std::vector<double>> OpCall::RealParameter(size_t input) const {
  return ElementsOf<std::vector<double>>(inputs[input], DType::kF64);
}

absl::Status CheckAttributes(std::string_view allowed, const Attributes& attributes) {
  for (const auto& [key, value] : attributes) {
    std::vector<std::string> keys;
    char type = 0;
    for (const std::string_view entry : SplitText(allowed, ',')) {
      keys.emplace_back(entry.substr(0, entry.find(':')));
      if (!entry.empty() && keys.back() == key) type = entry.back();
    }
    if (type == 0) return Invalid("it has no attribute ", Quoted(key), Suggestion(key, keys));
    if (const std::string_view wanted = UnmetType(type, value); !wanted.empty())
      return Invalid(Quoted(key), " must be ", wanted);
  }
  return absl::OkStatus();
}

absl::Status CheckForm(const OpInfo& op, const Attributes& attributes, size_t inputs) {
  if (inputs < op.least_inputs || inputs > op.most_inputs)
    return Invalid("it cannot take ", inputs, " inputs");
  return CheckAttributes(op.attributes, attributes);
}

std::vector<std::string> OpNames() {
  std::vector<std::string> names;
  for (const auto& [name, op] : OpsByName()) names.emplace_back(name);
  std::sort(names.begin(), names.end());
  return names;
}

const OpInfo* FindOp(std::string_view name) {
  const auto found = OpsByName().find(name);
  return found == OpsByName().end() ? nullptr : found->second;
}

const OpInfo* OpOf(const Graph& graph, const Node& node) {
  const auto shaped = [&](ValueId id) { return id != kNoValue && graph.value(id).layout; };
  return !node.foreign && std::all_of(node.inputs.begin(), node.inputs.end(), shaped)
             ? FindOp(node.op)
             : nullptr;
}

bool Is(const Graph& graph, const Node& node, OpInfo::Kind kind) {
  // The kind comes first, since a node may have very many inputs.
  const OpInfo* op = FindOp(node.op);
  return op != nullptr && op->kind == kind && OpOf(graph, node) != nullptr;
}

size_t OwnInputCount(const Node& node) {
  size_t count = node.inputs.size();
  for (const PostOp& post : node.post_ops) count -= post.operand != PostOp::Operand::kNone ? 1 : 0;
  return count;
}

absl::StatusOr<Layout> Infer(const Graph& graph, const Node& node) {
  assert(FindOp(node.op) != nullptr);
  const OpInfo& op = *FindOp(node.op);
  const size_t own = OwnInputCount(node);
  if (own > node.inputs.size()) return Invalid("its post-ops lack operands");
  if (std::count(node.inputs.begin(), node.inputs.end(), kNoValue) > 0)
    return Invalid("only its last inputs may be left out");
  for (size_t i = op.first_parameter; i < std::min(own, op.most_inputs); ++i) {
    const Value& input = graph.value(node.inputs[i]);
    if (input.data && !IsPacked(input)) continue;
    return absl::UnimplementedError(
        Cat("its input ", Quoted(input.name), " must follow from constants and shapes"));
  }
  if (!node.post_ops.empty() && op.kind != OpInfo::Kind::kElementwise &&
      op.kind != OpInfo::Kind::kPrimitive) {
    return Invalid(Quoted(node.post_ops[0].op), " cannot be its post-op");
  }
  const std::vector<Tensor> inputs = InputsOf(graph, node);
  TFMT_ASSIGN_OR_RETURN(Layout layout,
                        InferAlone(op, node.attributes, absl::MakeConstSpan(inputs).first(own)));
  return InferPostOps(graph, node, std::move(layout), op.kind == OpInfo::Kind::kElementwise);
}

absl::StatusOr<Layout> InferPostOps(const Graph& graph, const Node& node, Layout own,
                                    bool may_change) {
  size_t next = OwnInputCount(node);
  if (next > node.inputs.size()) return Invalid("its post-ops lack operands");
  for (const PostOp& post : node.post_ops) {
    const OpInfo* fused = FindOp(post.op);
    if (fused == nullptr || fused->kind != OpInfo::Kind::kElementwise)
      return Invalid(Quoted(post.op), " cannot be its post-op");
    std::vector<Tensor> operands = {Outline(own.dtype(), own.shape())};
    if (post.operand != PostOp::Operand::kNone) {
      const ValueId other = node.inputs[next++];
      if (other == kNoValue || !graph.value(other).layout)
        return Invalid("the operand of its post-op ", post.op, " has no known shape");
      operands.insert(post.operand == PostOp::Operand::kLeft ? operands.begin() : operands.end(),
                      InputOf(graph, other));
    }
    TFMT_ASSIGN_OR_RETURN(const Layout after,
                          Within(post.op, InferAlone(*fused, post.attributes, operands)));
    if (!may_change && (after.dtype() != own.dtype() || after.shape() != own.shape())) {
      return Invalid("its post-op ", post.op, " would turn ", own.ToString(), " into ",
                     after.ToString());
    }
    own = after;
  }
  return own;
}

Expr ApplyPostOps(const Node& node, size_t first, Expr value, absl::Span<const Tensor> inputs) {
  size_t next = OwnInputCount(node);
  for (size_t i = 0; i < node.post_ops.size(); ++i) {
    const PostOp& post = node.post_ops[i];
    const Expr other = post.operand == PostOp::Operand::kNone ? value : Expr(inputs[next++]);
    if (i < first) continue;
    const bool left = post.operand == PostOp::Operand::kLeft;
    value = FindOp(post.op)->formula({post.attributes}, left ? other : value, left ? value : other);
  }
  return value;
}

absl::Status WriteNode(const Node& node, absl::Span<const Tensor> inputs, const Tensor& out,
                       Work& work) {
  if (out.layout().element_count() == 0) return absl::OkStatus();
  const OpInfo& op = *FindOp(node.op);
  const OpCall call = {node.attributes, inputs.first(OwnInputCount(node))};
  if (op.formula != nullptr) {
    const Expr own = op.formula(call, call.inputs.front(), call.inputs.back());
    return work.Write(ApplyPostOps(node, 0, own, inputs), out);
  }
  TFMT_RETURN_IF_ERROR(op.write(call, out, work));
  return node.post_ops.empty() ? absl::OkStatus()
                               : work.Write(ApplyPostOps(node, 0, out, inputs), out);
}

absl::StatusOr<Tensor> Compute(const Node& node, absl::Span<const Tensor> inputs,
                               const Layout& layout) {
  TFMT_ASSIGN_OR_RETURN(Tensor out, Tensor::Empty(layout));
  Work at_once;
  TFMT_RETURN_IF_ERROR(WriteNode(node, inputs, out, at_once));
  return out;
}

Tensor Outline(DType dtype, DimSpan shape) {
  return *Tensor::Wrap(*Layout::Create(dtype, shape, {}, Dims(shape.size())),
                       Storage::BorrowReadOnly(&kOutlineElement, sizeof kOutlineElement));
}

bool IsOutline(const Tensor& tensor) {
  return static_cast<const void*>(tensor.storage().data) == &kOutlineElement;
}

std::vector<Tensor> InputsOf(const Graph& graph, const Node& node) {
  std::vector<Tensor> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) inputs.push_back(InputOf(graph, id));
  return inputs;
}

int64_t ProductOf(DimSpan extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, CappedProduct);
}

absl::StatusOr<int64_t> ResolveIndex(int64_t index, int axis, DimSpan shape) {
  if (index >= -shape[axis] && index < shape[axis]) return index < 0 ? index + shape[axis] : index;
  return absl::OutOfRangeError(
      Cat("index ", index, " is out of range for axis ", axis, " of shape ", shape));
}

absl::StatusOr<Tensor> WithUnitAxes(Tensor tensor, int axis, int count) {
  for (int i = 0; i < count; ++i) {
    TFMT_ASSIGN_OR_RETURN(tensor, Unsqueeze(tensor, axis));
  }
  return tensor;
}

absl::StatusOr<Dims> BroadcastShapes(DimSpan a, DimSpan b) {
  const auto [longer, shorter] = a.size() >= b.size() ? std::pair(a, b) : std::pair(b, a);
  Dims shape(longer.begin(), longer.end());
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& extent = shape[shape.size() - shorter.size() + i];
    if (extent == 1) extent = shorter[i];
    if (shorter[i] != 1 && shorter[i] != extent)
      return Invalid("shapes ", a, " and ", b, " do not broadcast");
  }
  return shape;
}

}  // namespace tfmt::graph
