// A model as a graph whose values carry layouts. Link tfmt::passes, or for ImportOnnx tfmt::graph.
// docs/graph.md lists the operations.

#ifndef TFMT_GRAPH_H_
#define TFMT_GRAPH_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/archive.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt::graph {

class Target;

// A value's place in Graph::values().
using ValueId = int;
// An optional input that an unknown operation leaves out.
inline constexpr ValueId kNoValue = -1;

// A single number is a list of one.
using Attribute = std::variant<Dims, std::vector<double>, std::string>;
using Attributes = std::map<std::string, Attribute>;

// An elementwise operation on the result so far, fused into the node before it.
struct PostOp {
  enum class Operand { kNone, kRight, kLeft };

  std::string op;
  Attributes attributes = {};
  Operand operand = Operand::kNone;  // Where a binary one has its other operand.
};

struct Node {
  std::string op;
  std::vector<ValueId> inputs;  // Its own, and then the operands of its post-ops.
  Attributes attributes = {};
  std::vector<PostOp> post_ops = {};
  std::vector<ValueId> outputs = {};
  // Set by AddNode if tfmt does not know the operation. If it is set beforehand, a node that does
  // not fit the operation of its name is kept as a foreign one, and not refused.
  bool foreign = false;
  // A choice has rewritten its constants. The passes then leave the node and its formats alone.
  bool rewritten = false;
};

// What the integers of a quantized result mean: real = scale * (stored - zero_point).
struct Scaling {
  DType dtype = DType::kU8;  // Of the stored integers, which have 8 or 16 bits.
  float scale = 1;
  int32_t zero_point = 0;

  friend bool operator==(const Scaling&, const Scaling&) = default;
};

struct Value {
  std::string name;
  // Contiguous in its format. Absent only after an unknown operation whose shape nobody stated.
  std::optional<Layout> layout = {};
  // A constant's elements, or those of a small result that follows from constants and shapes.
  std::optional<Tensor> data = {};
  int producer = -1;  // Its node's place in Graph::nodes(); -1 for an input or a constant.
  // An input's name for each axis that may have another extent at run time, and "" for the others.
  std::vector<std::string> symbols = {};
  bool from_inputs = false;  // It depends on an input.
  bool symbolic = false;     // It depends on an input that has symbols.
  // It is a constant with a Quantization, or a reorder of one. Its layout is then that of the
  // stored numbers, and operations see its real values, which are f32.
  bool quantized = false;
  // The same for a quantized result. Its node computes real values, post-ops included, and then
  // stores them as a tensor with this scale and zero point would.
  std::optional<Scaling> scaling = {};
};

// How a node's result is to be called and laid out.
struct Result {
  std::string name = {};  // It gets a suffix if it is taken.
  Format format = {};
  std::optional<Layout> stated = {};  // For an unknown operation: the dtype and the shape.
  // Quantizes a result that is f32. Quantize, AsQuantized, reorders, transposes and reshapes ignore
  // this, since their attributes or their input decide.
  std::optional<Scaling> scaling = {};
};

// Nodes are added after their inputs, and each is checked then. Passes make new graphs.
// Copies share their constants, and many threads may read one graph.
//
//   Graph graph;
//   const ValueId x = *graph.AddInput("x", *Layout::Create(DType::kF32, {1, 3, 32, 32}));
//   const ValueId y = *graph.Add("Conv", {x, *graph.AddConstant("w", weights)});
//   absl::Status status = graph.AddOutput("y", *graph.Add("Relu", {y}));
class Graph {
 public:
  absl::StatusOr<ValueId> AddInput(std::string_view name, const Layout& layout,
                                   std::vector<std::string> symbols = {});
  // Shares the tensor's memory if it is contiguous. A quantized or encoded tensor stays so.
  absl::StatusOr<ValueId> AddConstant(std::string_view name, const Tensor& tensor);
  // A node with one result, whose dtype and shape it infers.
  absl::StatusOr<ValueId> Add(std::string_view op, std::vector<ValueId> inputs,
                              Attributes attributes = {}, const Result& result = {});
  // Any node; `node.outputs` is ignored. An operation that tfmt does not know is kept as it is.
  absl::StatusOr<std::vector<ValueId>> AddNode(Node node, absl::Span<const Result> results);
  absl::Status AddOutput(std::string_view name, ValueId value);

  // These two edit the graph and check all its nodes again. If that fails, nothing changes. Values
  // keep their names, but AddPostOp may change their numbers.
  absl::Status ReplaceConstant(ValueId constant, const Tensor& tensor);
  // Appends `post` to the node that makes `result`. The `operand` of a binary one is a constant, or
  // a value from before that node.
  absl::Status AddPostOp(ValueId result, const PostOp& post, ValueId operand = kNoValue);

  const std::vector<Value>& values() const { return values_; }
  const Value& value(ValueId id) const { return values_[id]; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<std::pair<std::string, ValueId>>& outputs() const { return outputs_; }

  // The files that the graph was imported from, external data included. Passes keep the list, and
  // SaveGraph refuses to replace any of them.
  const std::vector<std::string>& source_files() const { return source_files_; }
  void SetSourceFiles(std::vector<std::string> paths) { source_files_ = std::move(paths); }

  // The text form, with a line per value. It does not hold the constants' elements.
  std::string ToString() const;
  // For Graphviz, coloured by format.
  std::string ToDot() const;

 private:
  absl::StatusOr<ValueId> AddValue(Value value);

  std::vector<Value> values_;
  std::vector<Node> nodes_;
  std::vector<ValueId> inputs_;
  std::vector<std::pair<std::string, ValueId>> outputs_;
  std::unordered_map<std::string, int> names_;  // The last suffix tried for each.
  std::unordered_set<std::string> output_names_;
  std::vector<std::string> source_files_;
};

// Reads the text form. `constant` gives the elements of each constant, in any format.
absl::StatusOr<Graph> ParseGraph(
    std::string_view text,
    const std::function<absl::StatusOr<Tensor>(const std::string&)>& constant);

// Whether an imported graph also runs at other extents than those that it is planned for. If it
// does not, the passes leave no arithmetic on shapes.
enum class Shapes { kSymbolic, kFixed };

// Reads an ONNX model of opset 7 to 29, with any external data beside it. `dims` gives the symbolic
// dimensions their extents for planning. A symbolic first axis is 1 by default.
absl::StatusOr<Graph> ImportOnnx(const std::string& path,
                                 const std::map<std::string, int64_t>& dims = {},
                                 Shapes shapes = Shapes::kSymbolic);
// The same for a target with operators of its own. Nodes with those names stay as the model has
// them, and the target gives their results' shapes.
absl::StatusOr<Graph> ImportOnnx(const std::string& path,
                                 const std::map<std::string, int64_t>& dims, const Target& target,
                                 Shapes shapes = Shapes::kSymbolic);

// These save and load a graph as an archive. It holds each constant in its layout, and the text
// form as the tensor "tfmt.graph". Loaded constants are mapped.
absl::Status SaveGraph(const std::string& path, const Graph& graph, const Metadata& metadata = {});
absl::StatusOr<Graph> LoadGraph(const std::string& path, const OpenOptions& options = {});

}  // namespace tfmt::graph
#pragma GCC visibility pop

#endif  // TFMT_GRAPH_H_
