// Walking an ONNX graph.

#include <algorithm>
#include <set>
#include <unordered_set>

#include "graph/onnx/lowering.h"
#include "graph/onnx/tensors.h"
#include "graph/ops/rewriter.h"
#include "graph/passes/verify.h"

namespace tfmt::graph {
namespace {

using ::onnx::AttributeProto;
using ::onnx::NodeProto;
using ::onnx::ValueInfoProto;
using Extents = std::map<std::string, int64_t>;

constexpr int64_t kOldestOpset = 11;
constexpr int64_t kNewestOpset = 20;

// Operations that tfmt cannot run, but whose first result is like their first input.
constexpr std::string_view kShapeKeepers[] = {"Acos",
                                              "Acosh",
                                              "Asin",
                                              "Asinh",
                                              "Atan",
                                              "Atanh",
                                              "Ceil",
                                              "Celu",
                                              "Cos",
                                              "Cosh",
                                              "CumSum",
                                              "Erf",
                                              "Floor",
                                              "GroupNormalization",
                                              "Hardmax",
                                              "InstanceNormalization",
                                              "LRN",
                                              "LayerNormalization",
                                              "LogSoftmax",
                                              "LpNormalization",
                                              "MeanVarianceNormalization",
                                              "Mish",
                                              "Not",
                                              "Round",
                                              "Selu",
                                              "Shrink",
                                              "Sign",
                                              "Sin",
                                              "Sinh",
                                              "Softsign",
                                              "Tan",
                                              "ThresholdedRelu",
                                              "Trilu"};

std::string Utf8(const std::string& text) { return IsUtf8(text) ? text : Printable(text); }
bool IsOwnDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// Calls `use` for each name that the node reads, those in its subgraphs too.
void ForEachRead(const NodeProto& node, const std::function<void(const std::string&)>& use) {
  std::for_each(node.input().begin(), node.input().end(), use);
  for (const AttributeProto& attribute : node.attribute()) {
    for (const NodeProto& inner : attribute.g().node()) ForEachRead(inner, use);
    for (const ValueInfoProto& output : attribute.g().output()) use(output.name());
  }
}

Attribute AttributeOf(const AttributeProto& proto) {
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
      return Utf8(proto.s());
    default:
      return Cat("(ONNX attribute of type ", static_cast<int>(proto.type()), ")");
  }
}

class OnnxImporter {
 public:
  OnnxImporter(const OnnxFile& file, Extents extents)
      : file_(file), proto_(file.model().graph()), extents_(std::move(extents)) {}

  absl::StatusOr<Graph> Run() && {
    TFMT_RETURN_IF_ERROR(ReadOpset());
    if (proto_.sparse_initializer_size() > 0)
      return absl::UnimplementedError("it has sparse initializers");
    for (const auto& tensor : proto_.initializer()) initializers_[tensor.name()] = &tensor;
    for (const auto* list : {&proto_.value_info(), &proto_.output()}) {
      for (const ValueInfoProto& info : *list) stated_[info.name()] = &info;
    }
    for (const ValueInfoProto& output : proto_.output()) read_.insert(output.name());
    for (const NodeProto& node : proto_.node())
      ForEachRead(node, [&](const std::string& name) { read_.insert(name); });
    TFMT_RETURN_IF_ERROR(AddInputs());
    for (const NodeProto& node : proto_.node()) TFMT_RETURN_IF_ERROR(AddNode(node));
    for (const ValueInfoProto& output : proto_.output()) {
      TFMT_ASSIGN_OR_RETURN(const ValueId id, Find(output.name()));
      TFMT_RETURN_IF_ERROR(graph_.AddOutput(Utf8(output.name()), id));
    }
    return WithoutUnused(std::move(graph_));
  }

 private:
  absl::Status ReadOpset() {
    for (const auto& set : file_.model().opset_import()) {
      if (IsOwnDomain(set.domain())) opset_ = set.version();
    }
    if (opset_ >= kOldestOpset && opset_ <= kNewestOpset) return absl::OkStatus();
    return absl::UnimplementedError(Cat("it has opset ", opset_, ", and tfmt reads ", kOldestOpset,
                                        " to ", kNewestOpset,
                                        "; export it again, or use onnx.version_converter"));
  }

  absl::Status AddInputs() {
    std::vector<std::string> all_symbols;
    std::vector<std::pair<const ValueInfoProto*, std::vector<std::string>>> inputs;
    for (const ValueInfoProto& input : proto_.input()) {
      if (initializers_.contains(input.name())) continue;
      std::vector<std::string>& symbols = inputs.emplace_back(&input, 0).second;
      for (const auto& dim : input.type().tensor_type().shape().dim()) {
        const bool fixed = dim.has_dim_value() && dim.dim_value() > 0;
        const bool named = !dim.dim_param().empty() && dim.dim_param() != "?";
        symbols.push_back(
            fixed ? "" : Utf8(named ? dim.dim_param() : Cat(input.name(), ".", symbols.size())));
        if (!fixed) all_symbols.push_back(symbols.back());
      }
    }
    for (const auto& [symbol, extent] : extents_) {
      if (std::count(all_symbols.begin(), all_symbols.end(), symbol) == 0) {
        std::string known;
        for (const std::string& other : std::set(all_symbols.begin(), all_symbols.end())) {
          if (!other.empty() && known.size() < 200) known += " " + Quoted(other);
        }
        return Invalid("it has no symbolic dimension ", Quoted(symbol),
                       known.empty() ? "; all of its extents are fixed" : Cat("; it has", known));
      }
      if (extent < 1) return Invalid("the dimension ", Quoted(symbol), " cannot be ", extent);
    }
    for (const auto& [input, symbols] : inputs) {
      if (!symbols.empty() && !symbols[0].empty()) extents_.try_emplace(symbols[0], 1);
    }
    for (const auto& [input, symbols] : inputs) {
      TFMT_RETURN_IF_ERROR(Within(Cat("input ", Quoted(input->name())), AddInput(*input, symbols)));
    }
    return absl::OkStatus();
  }

  absl::Status AddInput(const ValueInfoProto& input, const std::vector<std::string>& symbols) {
    const auto& type = input.type().tensor_type();
    if (!type.has_shape()) return Invalid("it is no tensor of a stated rank");
    TFMT_ASSIGN_OR_RETURN(const DType dtype, DTypeOfOnnx(type.elem_type()));
    Dims shape;
    for (const std::string& symbol : symbols) {
      if (!symbol.empty() && !extents_.contains(symbol)) {
        return Invalid("its dimension ", Quoted(symbol),
                       " needs an extent for planning, as in --dim ", Quoted(symbol + "=224"));
      }
      shape.push_back(symbol.empty() ? type.shape().dim(static_cast<int>(shape.size())).dim_value()
                                     : extents_[symbol]);
    }
    TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, shape));
    TFMT_ASSIGN_OR_RETURN(ids_[input.name()], graph_.AddInput(Utf8(input.name()), layout, symbols));
    return absl::OkStatus();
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

  absl::StatusOr<Node> Translate(const NodeProto& proto) {
    Node node = {Utf8(IsOwnDomain(proto.domain()) ? proto.op_type()
                                                  : Cat(proto.domain(), ".", proto.op_type())),
                 {}};
    for (const std::string& input : proto.input()) {
      TFMT_ASSIGN_OR_RETURN(node.inputs.emplace_back(), Find(input));
    }
    while (!node.inputs.empty() && node.inputs.back() == kNoValue) node.inputs.pop_back();
    for (const AttributeProto& attribute : proto.attribute()) {
      if (!attribute.has_t()) {
        node.attributes[Utf8(attribute.name())] = AttributeOf(attribute);
        continue;
      }
      TFMT_ASSIGN_OR_RETURN(node.inputs.emplace_back(), AddTensor(attribute.name(), attribute.t()));
    }
    return node;
  }

  absl::Status AddNode(const NodeProto& proto) {
    const auto is_read = [&](const std::string& name) {
      return !name.empty() && read_.contains(name);
    };
    if (std::none_of(proto.output().begin(), proto.output().end(), is_read))
      return absl::OkStatus();
    const std::string& name = proto.output(0);
    const bool constant =
        proto.op_type() == "Constant" && IsOwnDomain(proto.domain()) && proto.attribute_size() == 1;
    if (constant) {
      TFMT_ASSIGN_OR_RETURN(ids_[name], Within(Cat("Constant ", Quoted(name)),
                                               AddConstant(name, proto.attribute(0))));
      return absl::OkStatus();
    }
    TFMT_ASSIGN_OR_RETURN(Node node, Translate(proto));
    if (!CanLower(node.op)) return AddUnknown(proto, std::move(node));
    const auto lacks_layout = [&](ValueId id) {
      return id != kNoValue && !graph_.value(id).layout;
    };
    absl::StatusOr<ValueId> result = absl::UnimplementedError("more than one output");
    if (std::any_of(node.inputs.begin(), node.inputs.end(), lacks_layout)) {
      result = absl::UnimplementedError("inputs of unknown shape");
      node.attributes[kAwaitsShapes] = Dims{1};
    } else if (std::none_of(proto.output().begin() + 1, proto.output().end(), is_read)) {
      result = Lower(graph_, node, Utf8(name), opset_);
    }
    if (result.ok()) ids_[name] = *result;
    if (!absl::IsUnimplemented(result.status())) return result.status();
    // Under another name, since it is still in ONNX's form.
    const std::string why(result.status().message());
    node.op = Cat(node.op, " (",
                  why.ends_with("constants and shapes")
                      ? "computed parameters"
                      : why.substr(why.rfind(": ") == std::string::npos ? 0 : why.rfind(": ") + 2),
                  ")");
    return AddUnknown(proto, std::move(node));
  }

  std::optional<Layout> StatedLayout(const std::string& name) {
    if (!stated_.contains(name) || !stated_[name]->type().tensor_type().has_shape())
      return std::nullopt;
    const auto& type = stated_[name]->type().tensor_type();
    Dims shape;
    for (const auto& dim : type.shape().dim()) {
      shape.push_back(dim.has_dim_value()                  ? dim.dim_value()
                      : extents_.contains(dim.dim_param()) ? extents_[dim.dim_param()]
                                                           : -1);
    }
    const absl::StatusOr<DType> dtype = DTypeOfOnnx(type.elem_type());
    const absl::StatusOr<Layout> layout =
        dtype.ok() ? Layout::Create(*dtype, shape) : dtype.status();
    return layout.ok() ? std::optional(*layout) : std::nullopt;
  }

  absl::Status AddUnknown(const NodeProto& proto, Node node) {
    if (FindOp(node.op) != nullptr) node.op = "ai.onnx." + node.op;
    std::vector<Result> results;
    for (const std::string& output : proto.output())
      results.push_back({Utf8(output), {}, StatedLayout(output)});
    if (std::count(std::begin(kShapeKeepers), std::end(kShapeKeepers), node.op) > 0 &&
        !node.inputs.empty() && node.inputs[0] != kNoValue) {
      results[0].stated = graph_.value(node.inputs[0]).layout;
    }
    // What its subgraphs read stays alive as further inputs.
    std::set<std::string> seen(proto.input().begin(), proto.input().end());
    ForEachRead(proto, [&](const std::string& name) {
      if (const absl::StatusOr<ValueId> id = Find(name); id.ok() && seen.insert(name).second)
        node.inputs.push_back(*id);
    });
    TFMT_ASSIGN_OR_RETURN(const std::vector<ValueId> ids, graph_.AddNode(std::move(node), results));
    for (int i = 0; i < proto.output_size(); ++i) ids_[proto.output(i)] = ids[i];
    return absl::OkStatus();
  }

  const OnnxFile& file_;
  const ::onnx::GraphProto& proto_;
  Extents extents_;
  int64_t opset_ = 0;
  Graph graph_;
  std::unordered_map<std::string, ValueId> ids_;
  std::unordered_map<std::string, const ::onnx::TensorProto*> initializers_;
  std::unordered_map<std::string, const ValueInfoProto*> stated_;
  std::unordered_set<std::string> read_;
};

}  // namespace

absl::StatusOr<Graph> ImportOnnx(const std::string& path,
                                 const std::map<std::string, int64_t>& dims) {
  TFMT_ASSIGN_OR_RETURN(const OnnxFile file, OnnxFile::Read(path));
  TFMT_ASSIGN_OR_RETURN(Graph graph, Within(Quoted(path), OnnxImporter(file, dims).Run()));
  graph.SetSourceFiles(file.Files());
  return graph;
}

}  // namespace tfmt::graph
