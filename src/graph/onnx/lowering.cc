#include "graph/onnx/lowering.h"

#include <algorithm>
#include <numeric>

#include "graph/onnx/tensors.h"
#include "graph/ops/ops.h"
#include "tfmt/element.h"

namespace tfmt::graph {
namespace {

Dims Counting(int64_t first, int64_t end) {
  Dims numbers(std::max<int64_t>(end - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// After the first error, every step does nothing. So a rule reads as its formula.
class Lowering {
 public:
  using Rule = ValueId (Lowering::*)();

  Lowering(Graph& graph, const Node& node, const std::string& name, int64_t opset)
      : graph_(graph), node_(node), call_{node.attributes}, name_(name), opset_(opset) {}

  static Rule RuleFor(std::string_view op) {
    static const auto& rules =
        *new std::map<std::string_view, Rule>{{"Identity", &Lowering::Same},
                                              {"Dropout", &Lowering::Dropout},
                                              {"Conv", &Lowering::Conv},
                                              {"Gemm", &Lowering::Gemm},
                                              {"BatchNormalization", &Lowering::BatchNorm},
                                              {"GlobalAveragePool", &Lowering::GlobalPool},
                                              {"GlobalMaxPool", &Lowering::GlobalPool},
                                              {"ReduceMean", &Lowering::Reduce},
                                              {"ReduceMax", &Lowering::Reduce},
                                              {"ReduceSum", &Lowering::Reduce},
                                              {"Clip", &Lowering::Bound},
                                              {"Pad", &Lowering::Pad},
                                              {"Squeeze", &Lowering::WithAxes},
                                              {"Unsqueeze", &Lowering::WithAxes},
                                              {"Softmax", &Lowering::Softmax},
                                              {"Cast", &Lowering::Convert},
                                              {"Sum", &Lowering::Chain},
                                              {"Min", &Lowering::Chain},
                                              {"Max", &Lowering::Chain},
                                              {"ConstantOfShape", &Lowering::Repeat},
                                              {"Slice", &Lowering::Slice}};
    if (const auto found = rules.find(op); found != rules.end()) return found->second;
    return op != "Reorder" && FindOp(op) != nullptr ? &Lowering::Direct : nullptr;
  }

  absl::StatusOr<ValueId> Run() && {
    const size_t needed = node_.op == "BatchNormalization"           ? 5
                          : node_.op == "Conv" || node_.op == "Gemm" ? 2
                                                                     : 1;
    for (size_t i = 0; i < needed; ++i) {
      if (!Has(i)) return Invalid(node_.op, " ", Quoted(name_), " lacks input ", i);
    }
    const ValueId result = (this->*RuleFor(node_.op))();
    if (!status_.ok()) return status_;
    return result;
  }

 private:
  bool Has(size_t input) const {
    return input < node_.inputs.size() && node_.inputs[input] != kNoValue;
  }
  ValueId In(size_t input) const { return Has(input) ? node_.inputs[input] : kNoValue; }
  Layout LayoutOf(size_t input) const { return *graph_.value(In(input)).layout; }
  bool IsFixed(size_t input) const {
    return graph_.value(In(input)).data && !graph_.value(In(input)).symbolic;
  }

  template <typename T>
  T Checked(absl::StatusOr<T> result, T otherwise) {
    status_.Update(result.status());
    return result.value_or(std::move(otherwise));
  }

  ValueId Refuse(std::string_view form) {
    return Checked<ValueId>(absl::UnimplementedError(std::string(form)), kNoValue);
  }

  // A step on the way to the result, and the last one.
  ValueId Part(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    return Add(op, std::move(inputs), std::move(attributes), Cat(name_, ".", LowerCase(op)));
  }
  ValueId Last(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    return Add(op, std::move(inputs), std::move(attributes), name_);
  }
  ValueId Add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
              const std::string& name) {
    return status_.ok()
               ? Checked(graph_.Add(op, std::move(inputs), std::move(attributes), {name}), kNoValue)
               : kNoValue;
  }

  template <typename Number>
  ValueId Constant(DType dtype, DimSpan shape, absl::Span<const Number> numbers) {
    const absl::StatusOr<Tensor> tensor = Tensor::Empty(*Layout::Create(dtype, shape));
    for (int64_t i = 0; tensor.ok() && i < std::ssize(numbers); ++i)
      status_.Update(SetFlat(*tensor, i, numbers[i]));
    return Checked(tensor.ok() ? graph_.AddConstant(name_ + ".constant", *tensor) : tensor.status(),
                   kNoValue);
  }
  ValueId List(const Dims& numbers) {
    return Constant<int64_t>(DType::kS64, {std::ssize(numbers)}, numbers);
  }
  ValueId Scalar(double number, DType dtype) { return Constant<double>(dtype, {}, {number}); }

  // An input that newer opsets have in place of the attribute `key`.
  Dims Ints(size_t input, const std::string& key) {
    if (!Has(input)) return call_.Ints(key);
    if (IsFixed(input))
      return Checked(OpCall{node_.attributes, {*graph_.value(In(input)).data}}.Parameter(0), {});
    Refuse(Cat("computed ", key));
    return {};
  }

  Attribute Number(size_t input) {
    if (IsFixed(input))
      return std::vector{Checked(GetFlat<double>(*graph_.value(In(input)).data, 0), 0.0)};
    Refuse("a computed value");
    return {};
  }

  // Those of the node's attributes that tfmt's operation takes.
  Attributes Kept() const {
    Attributes kept;
    for (const std::string_view entry : SplitText(FindOp(node_.op)->attributes, ',')) {
      const auto found = node_.attributes.find(std::string(entry.substr(0, entry.find(':'))));
      if (found != node_.attributes.end()) kept.insert(*found);
    }
    return kept;
  }

  ValueId Direct() { return Last(node_.op, node_.inputs, Kept()); }
  ValueId Same() { return In(0); }

  ValueId Dropout() {
    const bool trains = Has(2) && Number(2) != Attribute(std::vector{0.0});
    return trains ? Refuse("training mode") : In(0);
  }

  ValueId Conv() {
    std::vector<ValueId> inputs = node_.inputs;
    if (const int64_t groups = call_.Int("group", 1); groups != 1 && LayoutOf(1).rank() > 0) {
      Dims shape = LayoutOf(1).map().shape;
      shape[0] = -1;
      shape.insert(shape.begin(), groups);
      inputs[1] = Add("Reshape", {In(1), List(shape)}, {}, graph_.value(In(1)).name + ".grouped");
    }
    return Last("Conv", inputs, Kept());
  }

  ValueId Gemm() {
    const auto matrix = [&](size_t input, const char* key) {
      return call_.Int(key, 0) == 0
                 ? In(input)
                 : Add("Transpose", {In(input)}, {}, graph_.value(In(input)).name + ".T");
    };
    const auto scaled = [&](ValueId value, const char* key) {
      return call_.Float(key, 1) == 1
                 ? value
                 : Part("Mul", {value, Scalar(call_.Float(key, 1), LayoutOf(0).dtype())});
    };
    const ValueId product =
        scaled(Part("MatMul", {matrix(0, "transA"), matrix(1, "transB")}), "alpha");
    return Has(2) && call_.Float("beta", 1) != 0 ? Last("Add", {product, scaled(In(2), "beta")})
                                                 : product;
  }

  ValueId BatchNorm() {
    if (call_.Int("training_mode", 0) != 0) return Refuse("training mode");
    const Attributes to_own = {{"to", Cat(LayoutOf(0).dtype())}};
    const auto wide = [&](size_t input) { return Part("Reorder", {In(input)}, {{"to", "f64"}}); };
    const ValueId deviation =
        Part("Sqrt", {Part("Add", {wide(4), Scalar(call_.Float("epsilon", 1e-5), DType::kF64)})});
    const ValueId scale = Part("Div", {wide(1), deviation});
    const ValueId shift = Part("Sub", {wide(2), Part("Mul", {wide(3), scale})});
    const auto per_channel = [&](ValueId value) {
      return Part("Unsqueeze", {Part("Reorder", {value}, to_own)},
                  {{"axes", Counting(1, LayoutOf(0).rank() - 1)}});
    };
    return Last("Add", {Part("Mul", {In(0), per_channel(scale)}), per_channel(shift)});
  }

  ValueId GlobalPool() {
    return Last(node_.op == "GlobalMaxPool" ? "ReduceMax" : "ReduceMean", {In(0)},
                {{"axes", Counting(2, LayoutOf(0).rank())}});
  }

  ValueId Reduce() {
    Dims axes = Ints(1, "axes");
    if (axes.empty() && call_.Int("noop_with_empty_axes", 0) == 0)
      axes = Counting(0, LayoutOf(0).rank());
    if (call_.Int("keepdims", 1) != 0) return Last(node_.op, {In(0)}, {{"axes", axes}});
    return Last("Squeeze", {Part(node_.op, {In(0)}, {{"axes", axes}})}, {{"axes", axes}});
  }

  ValueId Bound() {
    if ((Has(1) && !IsFixed(1)) || (Has(2) && !IsFixed(2))) {
      const ValueId raised = Has(1) ? Part("Max", {In(0), In(1)}) : In(0);
      return Has(2) ? Last("Min", {raised, In(2)}) : raised;
    }
    Attributes bounds;
    if (Has(1)) bounds["min"] = Number(1);
    if (Has(2)) bounds["max"] = Number(2);
    return Last("Clip", {In(0)}, bounds);
  }

  ValueId Pad() {
    const int rank = LayoutOf(0).rank();
    const Dims given = Ints(1, "pads");
    const Dims axes = Has(3) ? Ints(3, "axes") : Counting(0, rank);
    Dims pads(given.size() == 2 * axes.size() ? 2 * rank : 0);
    for (size_t i = 0; !pads.empty() && i < axes.size(); ++i) {
      const int axis = Checked(call_.Axis("", axes[i], rank), 0);
      pads[axis] = given[i];
      pads[rank + axis] = given[axes.size() + i];
    }
    Attributes attributes = Kept();
    attributes["pads"] = pads.empty() ? given : pads;
    if (Has(2)) attributes["value"] = Number(2);
    return Last("Pad", {In(0)}, attributes);
  }

  ValueId WithAxes() {
    const Dims axes = Ints(1, "axes");
    return Last(node_.op, {In(0)}, axes.empty() ? Attributes() : Attributes{{"axes", axes}});
  }

  // Before opset 13 it is over all axes from `axis` on.
  ValueId Softmax() {
    const int rank = LayoutOf(0).rank();
    const Dims axis = {Checked(call_.Axis("axis", opset_ < 13 ? 1 : -1, rank), 0)};
    if (opset_ >= 13 || axis[0] == rank - 1) return Last("Softmax", {In(0)}, {{"axis", axis}});
    return Last("Reshape", {Part("Softmax", {Part("Flatten", {In(0)}, {{"axis", axis}})}),
                            Part("Shape", {In(0)})});
  }

  ValueId Convert() {
    const absl::StatusOr<DType> to = DTypeOfOnnx(call_.Int("to", 0));
    if (!to.ok()) return Refuse(Cat("data type ", call_.Int("to", 0)));
    if (call_.Int("saturate", 1) == 0 && IsFloat(*to) && BitWidth(*to) == 8)
      return Refuse("saturate=0");
    const bool truncates = IsFloat(LayoutOf(0).dtype()) && !IsFloat(*to) && *to != DType::kBool;
    return Last(truncates ? "Cast" : "Reorder", {In(0)}, {{"to", Cat(*to)}});
  }

  ValueId Chain() {
    ValueId result = In(0);
    for (size_t i = 1; i < node_.inputs.size(); ++i)
      result = Last(node_.op == "Sum" ? "Add" : node_.op, {result, In(i)});
    return result;
  }

  ValueId Repeat() {
    return Last("Expand", {Has(1) ? Part("Squeeze", {In(1)}) : Scalar(0, DType::kF32), In(0)});
  }

  ValueId Slice() {
    std::vector<ValueId> inputs = node_.inputs;
    if (Has(1) && Has(4) && !Has(3))
      inputs[3] = List(Counting(0, std::min<int64_t>(LayoutOf(1).element_count(), kMaxRank + 1)));
    return Last("Slice", inputs);
  }

  Graph& graph_;
  const Node& node_;
  OpCall call_;
  const std::string& name_;
  int64_t opset_;
  absl::Status status_;
};

}  // namespace

bool CanLower(std::string_view op) { return Lowering::RuleFor(op) != nullptr; }

absl::StatusOr<ValueId> Lower(Graph& graph, const Node& node, const std::string& name,
                              int64_t opset) {
  return Lowering(graph, node, name, opset).Run();
}

}  // namespace tfmt::graph
