// ONNX's operations in tfmt's, which have one form each.
//
// A rule adds the nodes that compute one ONNX node. Gemm, for example, becomes a Transpose, a
// MatMul and an Add. A rule may rely on its inputs' ranks and dtypes. It must not write down their
// extents, because the same nodes serve every extent of a symbolic dimension.

#ifndef TFMT_GRAPH_ONNX_LOWERING_H_
#define TFMT_GRAPH_ONNX_LOWERING_H_

#include <string>
#include <vector>

#include "graph/ops/ops.h"

namespace tfmt::graph {

// The importer sets this attribute on a product of integers that is only ever cast to f32.
inline constexpr char kAsFloats[] = "tfmt.as_f32";

// Whether Lower takes the operation. Names outside ONNX's own domain start with their domain.
bool CanLower(std::string_view op);

// Refuses such a node if it has too many inputs, or an attribute that its rule does not account
// for.
absl::Status CheckOnnxForm(const Node& node);

// The inputs of such a node whose values decide its results' shapes.
std::vector<ValueId> ParametersOf(std::string_view op, const Node& node);

// Adds the nodes that compute one result of `node` for each of `names`. Its inputs all have
// layouts, and its parameters have data. An attribute that is a tensor comes as one more input.
// Unimplemented says that this form is not supported, and Aborted that a parameter must not depend
// on a symbolic dimension.
absl::StatusOr<std::vector<ValueId>> Lower(Graph& graph, const Node& node,
                                           absl::Span<const std::string> names, int64_t opset);

// What a rule works with. After the first error every step does nothing, so a rule reads as its
// formula.
class Lowering {
 public:
  Lowering(Graph& graph, const Node& node, absl::Span<const std::string> names, int64_t opset)
      : graph_(graph),
        node_(node),
        names_(names),
        opset_(opset),
        results_(names.size(), kNoValue) {}

  const Node& node() const { return node_; }
  const Graph& graph() const { return graph_; }
  OpCall call() const { return {node_.attributes}; }
  int64_t opset() const { return opset_; }

  bool Has(size_t input) const { return In(input) != kNoValue; }
  ValueId In(size_t input) const {
    return input < node_.inputs.size() ? node_.inputs[input] : kNoValue;
  }
  // These require the input.
  const Value& ValueOf(size_t input) const { return graph_.value(In(input)); }
  int RankOf(size_t input) const { return ValueOf(input).layout->rank(); }
  int64_t CountOf(size_t input) const { return ValueOf(input).layout->element_count(); }
  DType TypeOf(size_t input) const;
  // Whether it is a plain constant, or follows from such.
  bool IsFixed(size_t input) const;

  // A fixed input, or else the attribute `key` that older opsets have in its place.
  Dims Ints(size_t input, const std::string& key);
  double Number(size_t input);
  // Those of the node's attributes that tfmt's operation `op` takes.
  Attributes Kept(std::string_view op) const;

  template <typename T>
  T Checked(absl::StatusOr<T> result, T otherwise) {
    status_.Update(result.status());
    return result.value_or(std::move(otherwise));
  }
  // For a valid form that tfmt cannot run, which the graph then keeps as an unknown operation.
  ValueId Refuse(std::string_view form);
  // For a node that is wrong, or whose meaning tfmt does not know. The import fails.
  ValueId Reject(std::string_view why);

  // A step on the way, and the step that gives result number `result`.
  ValueId Part(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {});
  ValueId Last(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {},
               size_t result = 0);
  ValueId Named(const std::string& name, std::string_view op, std::vector<ValueId> inputs,
                Attributes attributes = {});
  // Adds ONNX's operation `op` by its own rule. It has the node's opset unless one is given.
  ValueId Onnx(const std::string& name, std::string_view op, std::vector<ValueId> inputs,
               Attributes attributes = {}, std::optional<int64_t> opset = {});
  const std::string& name() const { return names_[0]; }

  // `value` cast to `dtype`, with rounding and saturation.
  ValueId As(ValueId value, DType dtype);

  ValueId Constant(const absl::StatusOr<Tensor>& tensor, const std::string& name = "");
  ValueId List(const Dims& numbers) { return Constant(TensorOf(numbers, {std::ssize(numbers)})); }
  ValueId Scalar(double number, DType dtype);

  // A rule returns its first result, and sets the others that are wanted.
  bool Wants(size_t result) const { return result < names_.size(); }
  void Set(size_t result, ValueId value) { results_[result] = value; }
  absl::StatusOr<std::vector<ValueId>> Finish(ValueId first) &&;

 private:
  Graph& graph_;
  const Node& node_;
  absl::Span<const std::string> names_;
  int64_t opset_;
  std::vector<ValueId> results_;
  absl::Status status_;
};

struct LoweringRule {
  std::string_view op;
  ValueId (*lower)(Lowering&);
  size_t least_inputs = 1;
  size_t most_inputs = 1;
  // Each attribute that the rule uses or that cannot change a result, as CheckAttributes takes
  // them.
  std::string_view attributes = {};
  std::string_view parameters = {};  // The numbers of those inputs, one digit each.
};

absl::Span<const LoweringRule> ShapeRules();
absl::Span<const LoweringRule> LayerRules();
absl::Span<const LoweringRule> NormalizationRules();
absl::Span<const LoweringRule> QuantizationRules();
absl::Span<const LoweringRule> IntegerRules();
absl::Span<const LoweringRule> QLinearRules();

// The dtype for sums and statistics of the node's first input.
inline DType WideType(const Lowering& l) {
  return l.TypeOf(0) == DType::kF64 ? DType::kF64 : DType::kF32;
}

// The rule for an operation that has the same form in ONNX and in tfmt.
ValueId LowerDirectly(Lowering& l);
// Adds a MatMul of `x` and `weights`, which are first transposed if `transposes` says so. Quantized
// weights get the shape (outputs, inputs), in which they can convert to an encoding.
ValueId LowerProduct(Lowering& l, ValueId x, ValueId weights, bool transposes = false);
// Adds a Conv or ConvTranspose with the node's attributes. Groups become an axis of the weights.
ValueId LowerConvolution(Lowering& l, std::string_view op, std::vector<ValueId> inputs);

// The attributes of ONNX's convolutions, without those that only a transposed one has.
inline constexpr std::string_view kConvAttributes =
    "auto_pad:s,dilations:i,group:n,kernel_shape:i,pads:i,strides:i";

// `codes` with a quantization along `axis`, if tfmt has one for it. Input `zeros` has the zero
// points.
std::optional<Tensor> QuantizedWeights(const Lowering& l, const Tensor& codes, const Tensor& scales,
                                       size_t zeros, int64_t axis, int64_t block = 0);

// The quantized result whose stored integers `value` is, or kNoValue.
ValueId QuantizedBehind(const Graph& graph, ValueId value);

// The whole numbers from `first` up to, but not including, `end`.
Dims NumbersFrom(int64_t first, int64_t end);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_ONNX_LOWERING_H_
