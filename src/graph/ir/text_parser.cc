// Reading the text form.

#include <simdjson.h>

#include <charconv>

#include "encoding/built_in/kinds.h"
#include "graph/ir/storage.h"
#include "graph/ops/ops.h"
#include "graph/ops/scaling.h"
#include "tfmt/reorder.h"

namespace tfmt::graph {
namespace {

using ConstantSource = std::function<absl::StatusOr<Tensor>(const std::string&)>;

// The tokens of one line.
class Line {
 public:
  explicit Line(std::string_view text) : rest_(Trim(text)) {}

  bool done() const { return rest_.empty() || rest_[0] == '#'; }
  bool Sees(char c) const { return rest_.starts_with(c); }

  bool Take(char c) {
    if (!Sees(c)) return false;
    rest_ = Trim(rest_.substr(1));
    return true;
  }

  absl::Status Expect(char c) { return Take(c) ? absl::OkStatus() : Unexpected(Cat("'", c, "'")); }

  absl::Status Unexpected(std::string_view wanted) const {
    return Invalid("expected ", wanted, " at ", done() ? "the end" : Quoted(rest_));
  }

  absl::StatusOr<std::string> Word() {
    const bool quoted = Sees('"');
    size_t end = quoted ? 1 : 0;
    while (end < rest_.size() && (quoted ? rest_[end] != '"' : IsWordLetter(rest_[end])))
      end += rest_[end] == '\\' ? 2 : 1;
    if (end == 0 || (quoted && ++end > rest_.size())) return Unexpected("a word");
    std::string word(rest_.substr(0, end));
    if (quoted) {
      simdjson::dom::parser parser;
      std::string_view text;
      if (parser.parse(word).get(text) != simdjson::SUCCESS) return Unexpected("a JSON string");
      word = text;
    }
    rest_ = Trim(rest_.substr(end));
    return word;
  }

  // Calls `item` for each entry of a list whose opening bracket has been taken.
  template <typename Item>
  absl::Status List(char close, Item item) {
    if (Take(close)) return absl::OkStatus();
    do {
      TFMT_RETURN_IF_ERROR(item());
    } while (Take(','));
    return Expect(close);
  }

 private:
  std::string_view rest_;
};

absl::StatusOr<Attribute> ParseAttribute(Line& line) {
  if (line.Sees('"')) return line.Word();
  Dims integers;
  std::vector<double> floats;
  const auto number = [&]() -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(const std::string word, line.Word());
    if (const std::optional<int64_t> integer = ParseInteger(word)) integers.push_back(*integer);
    const auto [end, error] =
        std::from_chars(word.data(), word.data() + word.size(), floats.emplace_back());
    return error == std::errc() && *end == 0 ? absl::OkStatus()
                                             : Invalid(Quoted(word), " is not a number");
  };
  TFMT_RETURN_IF_ERROR(line.Take('[') ? line.List(']', number) : number());
  return integers.size() == floats.size() ? Attribute(integers) : Attribute(floats);
}

// Reads attributes in braces, if the line has any here.
absl::StatusOr<Attributes> ParseAttributes(Line& line) {
  Attributes attributes;
  if (!line.Take('{')) return attributes;
  TFMT_RETURN_IF_ERROR(line.List('}', [&]() -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(const std::string key, line.Word());
    TFMT_RETURN_IF_ERROR(line.Expect('='));
    TFMT_ASSIGN_OR_RETURN(attributes[key], ParseAttribute(line));
    return absl::OkStatus();
  }));
  return attributes;
}

struct Declared {
  Result result;
  std::vector<std::string> symbols = {};
  bool knows_format = true;
};

absl::StatusOr<Declared> ParseDeclaration(Line& line) {
  Declared declared;
  TFMT_RETURN_IF_ERROR(line.Expect('%'));
  TFMT_ASSIGN_OR_RETURN(declared.result.name, line.Word());
  TFMT_RETURN_IF_ERROR(line.Expect(':'));
  if (line.Take('?')) return declared;
  TFMT_ASSIGN_OR_RETURN(const std::string type, line.Word());
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(type));
  Dims shape;
  TFMT_RETURN_IF_ERROR(line.Expect('['));
  TFMT_RETURN_IF_ERROR(line.List(']', [&]() -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(std::string word, line.Word());
    declared.symbols.emplace_back();
    if (line.Take('=')) {
      declared.symbols.back() = word;
      TFMT_ASSIGN_OR_RETURN(word, line.Word());
    }
    shape.push_back(ParseInteger(word).value_or(-1));
    return shape.back() < 0 ? Invalid(Quoted(word), " is not an extent") : absl::OkStatus();
  }));
  TFMT_ASSIGN_OR_RETURN(const std::string format, line.Word());
  // Results are the same in any format, so a graph outlives the plug-ins of those that it chose.
  const absl::StatusOr<Format> parsed = ParseFormat(format);
  declared.result.format = parsed.value_or(Format());
  declared.knows_format = parsed.ok();
  TFMT_ASSIGN_OR_RETURN(declared.result.stated,
                        Layout::Create(dtype, shape, declared.result.format));
  TFMT_ASSIGN_OR_RETURN(const Attributes scaling, ParseAttributes(line));
  if (scaling.empty()) return declared;
  TFMT_RETURN_IF_ERROR(CheckAttributes("scale:f,zero_point:n", scaling));
  TFMT_ASSIGN_OR_RETURN(declared.result.scaling, ScalingIn(scaling, dtype));
  return declared;
}

// A text may hold a node that the importer kept in ONNX's form, or one that an earlier release did
// not know, under the name of one of our operations. No release has stored these in another form.
bool MayHaveAnotherForm(std::string_view op) {
  constexpr std::string_view kAlwaysOurs =
      " Abs Add AveragePool Cast Clip Concat Conv Div Elu Exp Expand Flatten Gather Gelu"
      " HardSigmoid HardSwish LeakyRelu Log MatMul Max MaxPool Min Mul Neg PRelu Pad Pow Reciprocal"
      " ReduceMax ReduceMean ReduceSum Relu Reorder Reshape Shape Sigmoid Slice Softmax Softplus"
      " Sqrt Squeeze Sub Tanh Transpose Unsqueeze ";
  return !Lists(kAlwaysOurs, op);
}

class TextParser {
 public:
  explicit TextParser(const ConstantSource& constant) : constant_(constant) {}

  absl::Status ParseLine(Line line) {
    if (line.done()) return absl::OkStatus();
    TFMT_RETURN_IF_ERROR(line.Sees('%') ? ParseNode(line) : ParseTerminal(line));
    return line.done() ? absl::OkStatus() : line.Unexpected("the end");
  }

  Graph Take() && { return std::move(graph_); }

 private:
  absl::StatusOr<ValueId> ParseUse(Line& line) {
    if (line.Take('_')) return kNoValue;
    TFMT_RETURN_IF_ERROR(line.Expect('%'));
    TFMT_ASSIGN_OR_RETURN(const std::string name, line.Word());
    const auto found = ids_.find(name);
    if (found == ids_.end()) return Invalid("no earlier value is called ", Quoted(name));
    return found->second;
  }

  absl::Status Define(const Result& declared, ValueId id) {
    if (!ids_.emplace(declared.name, id).second)
      return Invalid("two values are called ", Quoted(declared.name));
    if (graph_.value(id).scaling != declared.scaling)
      return Invalid(Quoted(declared.name),
                     " does not have the scale and the zero point that are declared");
    const std::optional<Layout>& layout = graph_.value(id).layout;
    if (!declared.stated || (layout && layout->dtype() == declared.stated->dtype() &&
                             layout->shape() == declared.stated->shape())) {
      return absl::OkStatus();
    }
    return Invalid(Quoted(declared.name), " is ", layout ? layout->ToString() : "of no known shape",
                   ", not ", declared.stated->ToString());
  }

  absl::Status ParseTerminal(Line& line) {
    TFMT_ASSIGN_OR_RETURN(const std::string keyword, line.Word());
    if (keyword == "output") {
      TFMT_ASSIGN_OR_RETURN(const std::string name, line.Word());
      TFMT_RETURN_IF_ERROR(line.Expect('='));
      TFMT_ASSIGN_OR_RETURN(const ValueId id, ParseUse(line));
      return graph_.AddOutput(name, id);
    }
    if (keyword != "input" && keyword != "constant")
      return Invalid("a line cannot start with ", Quoted(keyword));
    TFMT_ASSIGN_OR_RETURN(const Declared declared, ParseDeclaration(line));
    const Result& own = declared.result;
    if (!own.stated) return Invalid(Quoted(own.name), " needs a dtype and a shape");
    TFMT_ASSIGN_OR_RETURN(const ValueId id,
                          keyword == "input"
                              ? graph_.AddInput(own.name, *own.stated, declared.symbols)
                              : AddConstant(declared));
    return Define(own, id);
  }

  absl::StatusOr<ValueId> AddConstant(const Declared& declared) {
    const Result& own = declared.result;
    TFMT_ASSIGN_OR_RETURN(Tensor data, constant_(own.name));
    // An archive describes its formats itself. One may have a name that a built-in encoding took
    // later, and must not become that encoding.
    const Format format = own.stated->format();
    const bool is_namesake = data.format()->kind() == format->kind() && IsBuiltInEncoding(format) &&
                             !IsBuiltInEncoding(data.format());
    if (!is_namesake && (declared.knows_format || !data.layout().is_encoded())) {
      TFMT_ASSIGN_OR_RETURN(data, To(data, *own.stated));
    }
    return graph_.AddConstant(own.name, data);
  }

  absl::StatusOr<Node> ParseOperation(Line& line) {
    Node node;
    TFMT_ASSIGN_OR_RETURN(node.op, line.Word());
    TFMT_RETURN_IF_ERROR(line.Expect('('));
    TFMT_RETURN_IF_ERROR(line.List(')', [&]() -> absl::Status {
      TFMT_ASSIGN_OR_RETURN(node.inputs.emplace_back(), ParseUse(line));
      return absl::OkStatus();
    }));
    TFMT_ASSIGN_OR_RETURN(node.attributes, ParseAttributes(line));
    return node;
  }

  absl::Status ParsePostOp(Line& line, Node& node) {
    TFMT_ASSIGN_OR_RETURN(const Node call, ParseOperation(line));
    const std::vector<ValueId>& inputs = call.inputs;
    if (inputs.size() > 2 || std::count(inputs.begin(), inputs.end(), kNoValue) != 1) {
      return Invalid("a post-op takes '_', the result so far, and at most one other value");
    }
    PostOp& post = node.post_ops.emplace_back(PostOp{call.op, call.attributes});
    if (inputs.size() == 1) return absl::OkStatus();
    post.operand = inputs[0] == kNoValue ? PostOp::Operand::kRight : PostOp::Operand::kLeft;
    node.inputs.push_back(std::max(inputs[0], inputs[1]));
    return absl::OkStatus();
  }

  absl::Status ParseNode(Line& line) {
    std::vector<Result> results;
    TFMT_RETURN_IF_ERROR(line.List('=', [&]() -> absl::Status {
      TFMT_ASSIGN_OR_RETURN(const Declared declared, ParseDeclaration(line));
      results.push_back(declared.result);
      return absl::OkStatus();
    }));
    TFMT_ASSIGN_OR_RETURN(Node node, ParseOperation(line));
    while (line.Take('|')) TFMT_RETURN_IF_ERROR(ParsePostOp(line, node));
    node.attributes.erase("tfmt.awaits_shapes");  // Release 1.0 marked some nodes so.
    node.rewritten = node.attributes.erase(kRewrittenAttribute) > 0;
    node.foreign = MayHaveAnotherForm(node.op);
    TFMT_ASSIGN_OR_RETURN(const std::vector<ValueId> ids, graph_.AddNode(std::move(node), results));
    for (size_t i = 0; i < ids.size(); ++i) TFMT_RETURN_IF_ERROR(Define(results[i], ids[i]));
    return absl::OkStatus();
  }

  const ConstantSource& constant_;
  Graph graph_;
  std::unordered_map<std::string, ValueId> ids_;
};

}  // namespace

absl::StatusOr<Graph> ParseGraph(std::string_view text, const ConstantSource& constant) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  const std::vector<std::string_view> lines = SplitText(text, '\n');
  const std::string_view first = lines.empty() ? "" : Trim(lines[0]);
  if (first != Cat(kTextHeader, 1) && first != Cat(kTextHeader, 2)) {
    return Invalid("it starts with ", Quoted(first), ", not ", Quoted(Cat(kTextHeader, 1)), " or 2",
                   first.starts_with(kTextHeader) ? ", so it needs a newer tfmt" : "");
  }
  TextParser parser(constant);
  for (size_t i = 1; i < lines.size(); ++i) {
    if (const absl::Status status = parser.ParseLine(Line(lines[i])); !status.ok())
      return Within(Cat("line ", i + 1), status);
  }
  return std::move(parser).Take();
}

}  // namespace tfmt::graph
