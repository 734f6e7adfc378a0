#include "graph/onnx/functions.h"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "base/status.h"

namespace tfmt::graph {
namespace {

using ::onnx::AttributeProto;
using ::onnx::FunctionProto;
using ::onnx::NodeProto;

constexpr int kDeepestCall = 100;
constexpr int64_t kMostInlinedNodes = 1'000'000;

bool IsOwnDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

template <typename Owner>
int64_t OpsetOf(const Owner& owner, int64_t otherwise) {
  for (const auto& set : owner.opset_import()) {
    if (IsOwnDomain(set.domain())) return set.version();
  }
  return otherwise;
}

// Reads a field by its number, because older headers of ONNX have no name for it.
std::vector<std::string> FieldOf(const google::protobuf::MessageLite& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  std::vector<std::string> values;
  if (!fields.ParseFromString(message.SerializeAsString())) return values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED)
      values.emplace_back(field.length_delimited());
  }
  return values;
}

constexpr int kOverloadOfNode = 8;
constexpr int kDefaultsOfFunction = 11;
constexpr int kOverloadOfFunction = 13;

class Inliner {
 public:
  Inliner(const ::onnx::ModelProto& model, const std::function<bool(const std::string&)>& keeps) {
    for (const FunctionProto& function : model.functions()) {
      const std::string name = IsOwnDomain(function.domain())
                                   ? function.name()
                                   : Cat(function.domain(), ".", function.name());
      if (keeps(name)) continue;
      Function& own = functions_[name][FieldOf(function, kOverloadOfFunction)] = {&function};
      for (const std::string& bytes : FieldOf(function, kDefaultsOfFunction)) {
        if (AttributeProto value; value.ParseFromString(bytes)) own.defaults[value.name()] = value;
      }
    }
  }

  absl::Status Add(const NodeProto& node, int64_t opset, int depth) {
    const auto overloads = functions_.find(OperationOf(node));
    if (overloads != functions_.end()) {
      const auto found = overloads->second.find(FieldOf(node, kOverloadOfNode));
      if (found != overloads->second.end()) return Expand(node, found->second, opset, depth);
    }
    flat_.entries.push_back({&node, opset});
    return absl::OkStatus();
  }

  FlatNodes Take() && { return std::move(flat_); }

 private:
  struct Function {
    const FunctionProto* proto = nullptr;
    std::map<std::string, AttributeProto> defaults = {};
  };

  absl::Status Expand(const NodeProto& call, const Function& function, int64_t opset, int depth) {
    const FunctionProto& proto = *function.proto;
    if (depth == kDeepestCall)
      return Invalid("its function ", Quoted(proto.name()), " is over ", kDeepestCall,
                     " calls deep");
    if ((inlined_ += 1 + proto.node_size()) > kMostInlinedNodes)
      return absl::ResourceExhaustedError(
          Cat("its functions make over ", kMostInlinedNodes, " nodes"));
    const std::string prefix = Cat(proto.name(), "#", ++calls_, "/");
    std::map<std::string, std::string> names = {{"", ""}};
    for (int i = 0; i < proto.input_size(); ++i)
      names[proto.input(i)] = i < call.input_size() ? call.input(i) : "";
    // A result that is also an input, or another result, needs a second name.
    std::vector<std::pair<std::string, std::string>> copies;
    for (int i = 0; i < std::min(proto.output_size(), call.output_size()); ++i) {
      if (!call.output(i).empty() && !names.emplace(proto.output(i), call.output(i)).second)
        copies.emplace_back(names[proto.output(i)], call.output(i));
    }
    opset = OpsetOf(proto, opset);
    for (const NodeProto& original : proto.node()) {
      NodeProto& node = flat_.made.emplace_back(original);
      for (auto* list : {node.mutable_input(), node.mutable_output()}) {
        for (std::string& name : *list)
          name = names.try_emplace(name, Cat(prefix, name)).first->second;
      }
      node.clear_attribute();
      for (const AttributeProto& attribute : original.attribute()) {
        const AttributeProto* value = Resolved(attribute, call, function);
        if (value != nullptr) (*node.add_attribute() = *value).set_name(attribute.name());
      }
      TFMT_RETURN_IF_ERROR(Add(node, opset, depth + 1));
    }
    for (const auto& [from, to] : copies) {
      NodeProto& node = flat_.made.emplace_back();
      node.set_op_type("Identity");
      node.add_input(from);
      node.add_output(to);
      flat_.entries.push_back({&node, opset});
    }
    return absl::OkStatus();
  }

  // Null for a reference to an attribute that the call leaves out and that has no default.
  static const AttributeProto* Resolved(const AttributeProto& attribute, const NodeProto& call,
                                        const Function& function) {
    if (attribute.ref_attr_name().empty()) return &attribute;
    for (const AttributeProto& given : call.attribute()) {
      if (given.name() == attribute.ref_attr_name()) return &given;
    }
    const auto found = function.defaults.find(attribute.ref_attr_name());
    return found == function.defaults.end() ? nullptr : &found->second;
  }

  std::map<std::string, std::map<std::vector<std::string>, Function>> functions_;
  FlatNodes flat_;
  int64_t calls_ = 0;
  int64_t inlined_ = 0;
};

}  // namespace

void ForEachRead(const NodeProto& node, const std::function<void(const std::string&)>& use) {
  std::for_each(node.input().begin(), node.input().end(), use);
  for (const AttributeProto& attribute : node.attribute()) {
    for (const NodeProto& inner : attribute.g().node()) ForEachRead(inner, use);
    for (const ::onnx::ValueInfoProto& output : attribute.g().output()) use(output.name());
  }
}

void SortByNeeds(FlatNodes& nodes) {
  const std::vector<FlatNodes::Entry> given = std::exchange(nodes.entries, {});
  std::unordered_map<std::string_view, size_t> makers;
  for (size_t i = 0; i < given.size(); ++i) {
    for (const std::string& name : given[i].node->output()) makers.emplace(name, i);
  }
  makers.erase("");
  enum class State { kNew, kOpen, kPlaced };
  std::vector<State> states(given.size());
  std::vector<size_t> stack(given.size());
  std::iota(stack.rbegin(), stack.rend(), 0);
  while (!stack.empty()) {
    const size_t top = stack.back();
    if (states[top] != State::kNew) {
      stack.pop_back();
      if (std::exchange(states[top], State::kPlaced) == State::kOpen)
        nodes.entries.push_back(given[top]);
      continue;
    }
    states[top] = State::kOpen;
    ForEachRead(*given[top].node, [&](const std::string& name) {
      const auto maker = makers.find(name);
      if (maker != makers.end() && states[maker->second] == State::kNew)
        stack.push_back(maker->second);
    });
  }
}

std::string OperationOf(const NodeProto& node) {
  return IsOwnDomain(node.domain()) ? node.op_type() : Cat(node.domain(), ".", node.op_type());
}

absl::StatusOr<FlatNodes> InlineFunctions(const ::onnx::ModelProto& model,
                                          const std::function<bool(const std::string&)>& keeps) {
  Inliner inliner(model, keeps);
  for (const NodeProto& node : model.graph().node())
    TFMT_RETURN_IF_ERROR(inliner.Add(node, OpsetOf(model, 0), 0));
  return std::move(inliner).Take();
}

}  // namespace tfmt::graph
