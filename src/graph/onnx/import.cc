// Walking an ONNX graph.

#include <algorithm>
#include <set>

#include "graph/onnx/functions.h"
#include "graph/onnx/inputs.h"
#include "graph/onnx/lowering.h"
#include "graph/onnx/tensors.h"
#include "graph/ops/choices.h"
#include "graph/ops/rewriter.h"
#include "graph/ops/support.h"

namespace tfmt::graph {
namespace {

using ::onnx::AttributeProto;
using ::onnx::NodeProto;
using ::onnx::ValueInfoProto;

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 29;

// Operations that mean the same in the opsets before the oldest.
constexpr std::string_view kUnchanged = " Constant Identity Not Shape Size Transpose ";

// Operations that tfmt cannot run, but whose first result is like their first input.
constexpr std::string_view kShapeKeepers =
    " Acos Acosh Asin Asinh Atan Atanh Celu Cosh Hardmax LRN LpNormalization"
    " MeanVarianceNormalization Mish RMSNormalization Selu Shrink Sign Sinh Softsign Swish Tan"
    " ThresholdedRelu Trilu ";

absl::StatusOr<std::string> TextOf(const std::string& bytes) {
  if (IsUtf8(bytes)) return bytes;
  return absl::UnimplementedError("it holds bytes that are not UTF-8, which tfmt cannot keep");
}

absl::StatusOr<Attribute> AttributeOf(const AttributeProto& proto) {
  switch (proto.type()) {
    case AttributeProto::INT:
      return Dims{proto.i()};
    case AttributeProto::INTS:
      return Dims(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOAT:
      return std::vector<double>{proto.f()};
    case AttributeProto::FLOATS:
      return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case AttributeProto::STRING:
      return TextOf(proto.s());
    case AttributeProto::STRINGS: {
      std::string list;
      for (const std::string& bytes : proto.strings()) {
        TFMT_ASSIGN_OR_RETURN(const std::string text, TextOf(bytes));
        list += Cat(list.empty() ? "" : ",", JsonString(text));
      }
      return Cat("[", list, "]");
    }
    case AttributeProto::GRAPH:
    case AttributeProto::GRAPHS:
      return absl::UnimplementedError(
          "it is a graph, which tfmt cannot keep; export the model without control flow, as a "
          "trace for fixed shapes does");
    default:
      return absl::UnimplementedError(Cat("it has the type ",
                                          AttributeProto::AttributeType_Name(proto.type()),
                                          ", which tfmt cannot keep"));
  }
}

class OnnxImporter {
 public:
  // `target` may be null.
  OnnxImporter(const OnnxFile& file, SymbolExtents extents, const Target* target, Shapes shapes)
      : file_(file),
        proto_(file.model().graph()),
        extents_(std::move(extents)),
        target_(target),
        shapes_(shapes) {
    for (const std::string& op :
         target != nullptr ? target->Operators() : std::vector<std::string>()) {
      if (FindOp(op) == nullptr) targets_own_.insert(op);
    }
  }

  absl::StatusOr<Graph> Run(int64_t empty_batch) && {
    if (proto_.sparse_initializer_size() > 0)
      return absl::UnimplementedError("it has sparse initializers");
    TFMT_ASSIGN_OR_RETURN(FlatNodes nodes,
                          InlineFunctions(file_.model(), [&](const std::string& op) {
                            return targets_own_.contains(op);
                          }));
    for (const auto& tensor : proto_.initializer()) initializers_[tensor.name()] = &tensor;
    for (const auto* list : {&proto_.value_info(), &proto_.output()}) {
      for (const ValueInfoProto& info : *list) stated_[info.name()] = &info;
    }
    SortByNeeds(nodes);
    NoteReads(nodes);
    std::vector<const ValueInfoProto*> inputs;
    for (const ValueInfoProto& input : proto_.input()) {
      if (!initializers_.contains(input.name())) inputs.push_back(&input);
    }
    TFMT_RETURN_IF_ERROR(AddInputs(inputs, empty_batch, shapes_, extents_, graph_));
    for (size_t i = 0; i < inputs.size(); ++i) ids_[inputs[i]->name()] = graph_.inputs()[i];
    for (const auto& [node, opset] : nodes.entries) TFMT_RETURN_IF_ERROR(AddNode(*node, opset));
    for (const ValueInfoProto& output : proto_.output()) {
      TFMT_ASSIGN_OR_RETURN(const ValueId id, Find(output.name()));
      TFMT_RETURN_IF_ERROR(graph_.AddOutput(Utf8(output.name()), id));
    }
    return WithoutUnused(std::move(graph_));
  }

 private:
  void NoteReads(const FlatNodes& nodes) {
    for (const ValueInfoProto& output : proto_.output()) only_cast_[output.name()] = false;
    for (const auto& [node, opset] : nodes.entries) {
      const bool casts = OperationOf(*node) == "Cast" &&
                         std::ranges::any_of(node->attribute(), [](const AttributeProto& to) {
                           return to.name() == "to" && to.i() == ::onnx::TensorProto::FLOAT;
                         });
      ForEachRead(*node, [&](const std::string& name) {
        only_cast_.try_emplace(name, true).first->second &= casts;
      });
    }
    only_cast_.erase("");
  }

  absl::StatusOr<ValueId> AddTensor(const std::string& name, const ::onnx::TensorProto& proto) {
    TFMT_ASSIGN_OR_RETURN(const Tensor tensor,
                          Within(Cat("tensor ", Quoted(name)), file_.Load(proto)));
    return graph_.AddConstant(Utf8(name), tensor);
  }

  absl::StatusOr<ValueId> Find(const std::string& name) {
    if (name.empty()) return kNoValue;
    if (const auto found = ids_.find(name); found != ids_.end()) return found->second;
    if (!initializers_.contains(name))
      return Invalid(Quoted(name), " is used before it is defined");
    TFMT_ASSIGN_OR_RETURN(const ValueId id, AddTensor(name, *initializers_[name]));
    return ids_[name] = id;
  }

  absl::StatusOr<ValueId> AddConstant(const std::string& name, const AttributeProto& value) {
    if (value.has_t()) return AddTensor(name, value.t());
    ::onnx::TensorProto tensor;
    const bool floats = value.has_f() || value.floats_size() > 0;
    if (!floats && !value.has_i() && value.type() != AttributeProto::INTS)
      return absl::UnimplementedError("no numbers");
    tensor.set_data_type(floats ? ::onnx::TensorProto::FLOAT : ::onnx::TensorProto::INT64);
    *tensor.mutable_float_data() = value.floats();
    *tensor.mutable_int64_data() = value.ints();
    if (value.has_f()) tensor.add_float_data(value.f());
    if (value.has_i()) tensor.add_int64_data(value.i());
    if (!value.has_f() && !value.has_i()) tensor.add_dims(value.floats_size() + value.ints_size());
    return AddTensor(name, tensor);
  }

  bool Lowers(const std::string& op) const { return CanLower(op) && !targets_own_.contains(op); }

  absl::StatusOr<Node> Translate(const NodeProto& proto) {
    Node node = {Utf8(OperationOf(proto)), {}};
    for (const std::string& input : proto.input()) {
      TFMT_ASSIGN_OR_RETURN(node.inputs.emplace_back(), Find(input));
    }
    while (!node.inputs.empty() && node.inputs.back() == kNoValue) node.inputs.pop_back();
    std::set<std::string> seen;
    for (const AttributeProto& attribute : proto.attribute()) {
      const std::string what = Cat("its attribute ", Quoted(attribute.name()));
      if (!seen.insert(attribute.name()).second) return Invalid(what, " is given twice");
      if (!attribute.has_t()) {
        TFMT_ASSIGN_OR_RETURN(node.attributes[Utf8(attribute.name())],
                              Within(what, AttributeOf(attribute)));
        continue;
      }
      if (Lowers(node.op) && (node.op != "ConstantOfShape" || attribute.name() != "value"))
        return Invalid(what, " cannot be a tensor");
      TFMT_ASSIGN_OR_RETURN(node.inputs.emplace_back(), AddTensor(attribute.name(), attribute.t()));
    }
    return node;
  }

  // Whether a run could work the value out before it starts, from its small inputs and its shapes.
  bool FollowsAtRunTime(ValueId id) {
    while (std::ssize(follows_) <= id) {
      const Value& value = graph_.value(static_cast<ValueId>(follows_.size()));
      bool follows = !value.layout || value.layout->element_count() <= kMostKnownElements;
      if (value.producer >= 0) {
        const Node& node = graph_.nodes()[value.producer];
        const auto known = [&](ValueId input) { return input == kNoValue || follows_[input]; };
        const bool light = IsDeferred(node) || node.op.starts_with("Reduce") ||
                           (!node.foreign && !Is(graph_, node, OpInfo::Kind::kPrimitive));
        follows = node.op == "onnx.Shape" ||
                  (follows && light && std::all_of(node.inputs.begin(), node.inputs.end(), known));
      }
      follows_.push_back(follows || value.data);
    }
    return follows_[id];
  }

  // Aborted says that the node must wait for a run.
  absl::StatusOr<std::vector<ValueId>> TryLowering(const Node& node,
                                                   absl::Span<const std::string> names,
                                                   int64_t opset) {
    bool waits = !HasLayouts(graph_, node);
    for (const ValueId id : ParametersOf(node.op, node)) {
      const Value& parameter = graph_.value(id);
      if (parameter.layout && !FollowsAtRunTime(id))
        return absl::UnimplementedError(
            Cat("its shape depends on the values of ", Quoted(parameter.name)));
      waits = waits || !parameter.data;
    }
    return waits ? absl::AbortedError("") : Lower(graph_, node, names, opset);
  }

  absl::Status AddNode(const NodeProto& proto, int64_t opset) {
    std::vector<std::string> names(proto.output().begin(), proto.output().end());
    while (!names.empty() && !only_cast_.contains(names.back())) names.pop_back();
    if (names.empty()) return absl::OkStatus();
    const std::string op = OperationOf(proto);
    if (op == proto.op_type() && !targets_own_.contains(op) &&
        (opset > kNewestOpset || (opset < kOldestOpset && !Lists(kUnchanged, op)))) {
      return absl::UnimplementedError(Cat("it has opset ", opset, ", and tfmt reads ", kOldestOpset,
                                          " to ", kNewestOpset,
                                          "; export it again, or use onnx.version_converter"));
    }
    if (op == "Constant" && proto.attribute_size() == 1) {
      TFMT_ASSIGN_OR_RETURN(ids_[names[0]], Within(Cat("Constant ", Quoted(names[0])),
                                                   AddConstant(names[0], proto.attribute(0))));
      return absl::OkStatus();
    }
    const std::string label = Cat(Printable(op), " ", Quoted(names[0]));
    TFMT_ASSIGN_OR_RETURN(Node node, Within(label, Translate(proto)));
    if (!Lowers(op)) {
      if (unknown_.insert(op).second) TFMT_RETURN_IF_ERROR(CheckSpelling(op, target_));
      if (FindOp(op) != nullptr) node.op = "ai.onnx." + op;
      return AddForeign(proto, std::move(node));
    }
    TFMT_RETURN_IF_ERROR(Within(label, CheckOnnxForm(node)));
    if (op == "Split") node.attributes.try_emplace("num_outputs", Dims{proto.output_size()});
    if (op.ends_with("Integer") && names.size() == 1 && only_cast_[names[0]])
      node.attributes[kAsFloats] = Dims{1};
    std::transform(names.begin(), names.end(), names.begin(), Utf8);
    const absl::StatusOr<std::vector<ValueId>> results = TryLowering(node, names, opset);
    if (results.ok()) {
      for (int i = 0; i < std::ssize(names); ++i) ids_[proto.output(i)] = (*results)[i];
      return absl::OkStatus();
    }
    // It is still in ONNX's form, so it gets another name.
    if (absl::IsAborted(results.status())) {
      node.op = Cat(kDeferredPrefix, op);
      node.attributes[kDeferredOpset] = Dims{opset};
      return AddForeign(proto, std::move(node), std::ssize(names));
    }
    if (!absl::IsUnimplemented(results.status())) return results.status();
    node.op = Cat(op, " (", std::string(results.status().message()), ")");
    return AddForeign(proto, std::move(node));
  }

  // Adds the node with its first `count` results, or with all of them.
  absl::Status AddForeign(const NodeProto& proto, Node node, std::optional<int64_t> count = {}) {
    std::vector<Result> results;
    for (int i = 0; i < count.value_or(proto.output_size()); ++i) {
      const auto info = stated_.find(proto.output(i));
      const bool stated = info != stated_.end() && !node.attributes.contains(kAsFloats);
      results.push_back({Utf8(proto.output(i)),
                         {},
                         stated ? StatedLayout(*info->second, extents_) : std::nullopt});
    }
    if (Lists(kShapeKeepers, node.op) && !node.inputs.empty() && node.inputs[0] != kNoValue)
      results[0].stated = graph_.value(node.inputs[0]).layout;

    if (targets_own_.contains(node.op))
      TFMT_RETURN_IF_ERROR(StateResults(*target_, graph_, node, results));
    node.foreign = true;  // It keeps ONNX's form, which need not be ours.
    TFMT_ASSIGN_OR_RETURN(const std::vector<ValueId> ids, graph_.AddNode(std::move(node), results));
    for (int i = 0; i < std::ssize(ids); ++i) ids_[proto.output(i)] = ids[i];
    return absl::OkStatus();
  }

  const OnnxFile& file_;
  const ::onnx::GraphProto& proto_;
  SymbolExtents extents_;
  const Target* target_;
  Shapes shapes_;
  std::set<std::string> targets_own_;
  std::set<std::string> unknown_;  // The operators whose spelling has been checked.
  Graph graph_;
  std::unordered_map<std::string, ValueId> ids_;
  std::unordered_map<std::string, const ::onnx::TensorProto*> initializers_;
  std::unordered_map<std::string, const ValueInfoProto*> stated_;
  // Each name that is read, and whether all its readers are casts to f32.
  std::unordered_map<std::string, bool> only_cast_;
  std::vector<bool> follows_;
};

absl::StatusOr<Graph> Import(const std::string& path, const SymbolExtents& dims,
                             const Target* target, Shapes shapes) {
  TFMT_ASSIGN_OR_RETURN(const OnnxFile file, OnnxFile::Read(path));
  absl::StatusOr<Graph> graph = OnnxImporter(file, dims, target, shapes).Run(1);
  const auto starts_with_zero = [](const ValueInfoProto& input) {
    const auto& dims = input.type().tensor_type().shape().dim();
    return !dims.empty() && dims[0].has_dim_value() && dims[0].dim_value() == 0;
  };
  if (!graph.ok() && std::ranges::any_of(file.model().graph().input(), starts_with_zero))
    graph = OnnxImporter(file, dims, target, shapes).Run(0);
  if (graph.ok()) graph->SetSourceFiles(file.Files());
  return Within(Quoted(path), std::move(graph));
}

}  // namespace

absl::StatusOr<Graph> ImportOnnx(const std::string& path, const SymbolExtents& dims,
                                 Shapes shapes) {
  return Import(path, dims, nullptr, shapes);
}

absl::StatusOr<Graph> ImportOnnx(const std::string& path, const SymbolExtents& dims,
                                 const Target& target, Shapes shapes) {
  return Import(path, dims, &target, shapes);
}

}  // namespace tfmt::graph
