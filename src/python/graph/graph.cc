// Building a graph, and reading it.

#include <algorithm>

#include "python/graph/bindings.h"

namespace tfmt::python {
namespace {

using graph::Graph;
using graph::ValueId;

graph::Attributes ToAttributes(nb::handle mapping) {
  graph::Attributes attributes;
  if (mapping.is_none()) return attributes;
  for (const nb::handle item : mapping.attr("items")()) {
    graph::Attribute& attribute = attributes[nb::cast<std::string>(item[0])];
    if (nb::isinstance<nb::str>(item[1])) {
      attribute = nb::cast<std::string>(item[1]);
      continue;
    }
    const nb::object numbers =
        nb::module_::import_("numpy").attr("ravel")(item[1]).attr("tolist")();
    std::vector<int64_t> whole;
    std::vector<double> real;
    if (nb::try_cast(numbers, whole)) {
      attribute = Dims(whole.begin(), whole.end());
    } else if (nb::try_cast(numbers, real)) {
      attribute = real;
    } else {
      Raise(PyExc_TypeError, Cat("the attribute ", nb::repr(item[0]).c_str(),
                                 " must be text, a number or a list of numbers"));
    }
  }
  return attributes;
}

nb::dict FromAttributes(const graph::Attributes& attributes) {
  nb::dict all;
  for (const auto& [key, attribute] : attributes) {
    all[nb::cast(key)] = std::visit(
        []<typename T>(const T& own) {
          if constexpr (std::is_same_v<T, Dims>) {
            return nb::cast(std::vector<int64_t>(own.begin(), own.end()));
          } else {
            return nb::cast(own);
          }
        },
        attribute);
  }
  return all;
}

// An edit may have changed the number of a value, but not its name.
ValueId IdIn(const Graph& graph, const std::optional<ValueObject>& given) {
  if (!given) return graph::kNoValue;
  const std::vector<graph::Value>& values = graph.values();
  const auto is_it = [&](const graph::Value& value) {
    return value.name == given->value.name && value.layout == given->value.layout;
  };
  if (given->id < std::ssize(values) && is_it(values[given->id])) return given->id;
  const auto found = std::ranges::find_if(values, is_it);
  if (found == values.end())
    Raise(PyExc_ValueError,
          Cat("the value ", Quoted(given->value.name), " belongs to another graph"));
  return static_cast<ValueId>(found - values.begin());
}

// From a Value or its name.
ValueId NamedIn(const Graph& graph, nb::handle given) {
  if (const auto* value = Held<ValueObject>(given)) return IdIn(graph, *value);
  if (!nb::isinstance<nb::str>(given))
    Raise(PyExc_TypeError, Cat("expected a Value or a name, not ", TypeName(given)));
  const auto name = nb::cast<std::string>(given);
  const auto found = std::ranges::find(graph.values(), name, &graph::Value::name);
  if (found == graph.values().end())
    Raise(PyExc_KeyError, Cat("the graph has no value ", Quoted(name)));
  return static_cast<ValueId>(found - graph.values().begin());
}

void RaiseUnlessEdited(const absl::Status& status) {
  if (!status.ok()) Raise(PyExc_ValueError, std::string(status.message()));
}

std::optional<Quantization> QuantizationOf(const graph::Value& value) {
  if (value.scaling)
    return Unwrap(Quantization::PerTensor(value.scaling->scale, value.scaling->zero_point));
  return value.quantized && value.data ? std::optional(*value.data->quantization()) : std::nullopt;
}

std::optional<ValueObject> ValueIn(const Graph& graph, ValueId id) {
  return id == graph::kNoValue ? std::nullopt : std::optional(ValueObject{id, graph.value(id)});
}

using Values = std::vector<std::optional<ValueObject>>;

Values AddNode(Graph& graph, const std::string& op, const Values& inputs, nb::handle attributes,
               absl::Span<const graph::Result> results) {
  graph::Node node = {op, {}, ToAttributes(attributes)};
  for (const auto& input : inputs) node.inputs.push_back(IdIn(graph, input));
  const absl::StatusOr<std::vector<ValueId>> ids = graph.AddNode(std::move(node), results);
  RaiseUnlessEdited(ids.status());
  Values values;
  for (const ValueId id : *ids) values.push_back(ValueIn(graph, id));
  return values;
}

void BindParts(nb::module_& module) {
  nb::class_<ValueObject>(module, "Value", "An input, a constant or a result in a graph.")
      .def_prop_ro(
          "name", [](const ValueObject& self) { return self.value.name; },
          "Its name, which no other value of its graph has.")
      .def_prop_ro(
          "layout", [](const ValueObject& self) { return self.value.layout; },
          "Its dtype, shape and format, or None if its shape is not known.")
      .def_prop_ro(
          "data", [](const ValueObject& self) { return self.value.data; },
          "The elements of a constant or of a small known result, and otherwise None.")
      .def_prop_ro(
          "quantization", [](const ValueObject& self) { return QuantizationOf(self.value); },
          "The scales and zero points of a quantized constant or result, and otherwise None.")
      .def_prop_ro(
          "from_inputs", [](const ValueObject& self) { return self.value.from_inputs; },
          "Whether it depends on an input of the graph.")
      .def("__repr__", [](const ValueObject& self) {
        return Cat("<Value ", Quoted(self.value.name), ": ",
                   self.value.layout ? self.value.layout->ToString() : "?", ">");
      });
  nb::class_<graph::PostOp>(module, "PostOp", "An elementwise operation that is fused into a node.")
      .def_ro("op", &graph::PostOp::op, "The operation's name.")
      .def_prop_ro(
          "attributes", [](const graph::PostOp& self) { return FromAttributes(self.attributes); },
          "Its attributes, as for a Node.")
      .def_prop_ro(
          "operand",
          [](const graph::PostOp& self) -> std::optional<std::string> {
            if (self.operand == graph::PostOp::Operand::kNone) return std::nullopt;
            return self.operand == graph::PostOp::Operand::kLeft ? "left" : "right";
          },
          "On which side a binary one has its other operand: 'left' or 'right'. Otherwise None.");
  nb::class_<NodeObject>(module, "Node", "One operation in a graph.")
      .def_prop_ro(
          "op", [](const NodeObject& self) { return self.node.op; }, "The operation's name.")
      .def_prop_ro(
          "inputs", [](const NodeObject& self) { return Values(self.inputs); },
          "Its own inputs, and then the operands of its post-ops. One that is left out is None.")
      .def_prop_ro(
          "outputs", [](const NodeObject& self) { return Values(self.outputs); }, "Its results.")
      .def_prop_ro(
          "attributes", [](const NodeObject& self) { return FromAttributes(self.node.attributes); },
          "Each is text or a list of numbers. A single number is a list of one.")
      .def_prop_ro(
          "post_ops", [](const NodeObject& self) { return std::vector(self.node.post_ops); },
          "The operations that are fused into it, in order.")
      .def("__repr__",
           [](const NodeObject& self) { return Cat("<Node ", Quoted(self.node.op), ">"); });
}

void BindBuilder(nb::class_<Graph>& type) {
  type.def(nb::init<>())
      .def(
          "add_input",
          [](Graph& self, std::string_view name, const Layout& layout,
             const std::optional<std::vector<std::string>>& symbols) {
            return ValueIn(self, Unwrap(self.AddInput(
                                     name, layout, symbols.value_or(std::vector<std::string>()))));
          },
          "name"_a, "layout"_a, "symbols"_a = nb::none(),
          "Adds an input. `symbols` names each axis whose extent may change, and has '' for the "
          "others.")
      .def(
          "add_constant",
          [](Graph& self, std::string_view name, nb::handle tensor) {
            return ValueIn(self, Unwrap(self.AddConstant(name, ToTensor(tensor))));
          },
          "name"_a, "tensor"_a, "Adds a constant. A quantized or encoded tensor stays so.")
      .def(
          "add",
          [](Graph& self, const std::string& op, const Values& inputs, nb::handle attributes,
             const std::string& name, nb::handle format) {
            const graph::Result result = {name, format.is_none() ? Format() : ToFormat(format)};
            return AddNode(self, op, inputs, attributes, {result})[0];
          },
          "op"_a, "inputs"_a, "attributes"_a = nb::none(), nb::kw_only(), "name"_a = "",
          "format"_a = nb::none(),
          "Adds a node with one result, and returns that. Its shape is inferred if tfmt knows "
          "`op`.")
      .def(
          "add_node",
          [](Graph& self, const std::string& op, const Values& inputs, nb::handle results,
             nb::handle attributes) {
            std::vector<graph::Result> own;
            for (const nb::handle item : results.attr("items")()) {
              const auto layout = nb::cast<std::optional<Layout>>(item[1]);
              own.push_back(
                  {nb::cast<std::string>(item[0]), layout ? layout->format() : Format(), layout});
            }
            return AddNode(self, op, inputs, attributes, own);
          },
          "op"_a, "inputs"_a, "results"_a, "attributes"_a = nb::none(),
          "Adds any node. `results` maps each result's name to its layout, or to None if that is "
          "not known.")
      .def(
          "add_output",
          [](Graph& self, std::string_view name, const ValueObject& value) {
            Unwrap(self.AddOutput(name, IdIn(self, value)));
          },
          "name"_a, "value"_a, "Makes `value` an output of the graph.")
      .def(
          "replace_constant",
          [](Graph& self, nb::handle constant, nb::handle tensor) {
            const Tensor data = ToTensor(tensor);
            const ValueId id = NamedIn(self, constant);
            RaiseUnlessEdited(self.ReplaceConstant(id, data));
            return ValueIn(self, id);
          },
          "constant"_a, "tensor"_a,
          "Gives a constant, which may be named, other elements. Returns the new constant. If a "
          "node "
          "then no longer fits, nothing changes.")
      .def(
          "add_post_op",
          [](Graph& self, nb::handle result, const std::string& op, nb::handle attributes,
             nb::handle operand, std::string_view side) {
            using enum graph::PostOp::Operand;
            if (side != "left" && side != "right")
              Raise(PyExc_ValueError, Cat("side must be 'left' or 'right', not ", Quoted(side)));
            graph::PostOp post = {op, ToAttributes(attributes), side == "left" ? kLeft : kRight};
            if (operand.is_none()) post.operand = kNone;
            const ValueId other = operand.is_none() ? graph::kNoValue : NamedIn(self, operand);
            RaiseUnlessEdited(self.AddPostOp(NamedIn(self, result), post, other));
          },
          "result"_a, "op"_a, "attributes"_a = nb::none(), nb::kw_only(), "operand"_a = nb::none(),
          "side"_a = "right",
          "Appends an elementwise operation to the node that makes `result`, which may be named. A "
          "binary one has `operand` on that `side`.");
}

}  // namespace

NodeObject::NodeObject(const Graph& graph, const graph::Node& own) : node(own) {
  for (const ValueId id : own.inputs) inputs.push_back(ValueIn(graph, id));
  for (const ValueId id : own.outputs) outputs.push_back(ValueIn(graph, id));
}

void BindGraph(nb::module_& module) {
  BindParts(module);
  nb::class_<Graph> type(module, "Graph",
                         "A model whose values carry layouts. str() gives its text form.");
  BindBuilder(type);
  const auto by_name = [](const Graph& self, const auto& part) {
    nb::dict all;
    for (const auto& [name, id] : self.outputs()) all[nb::cast(name)] = part(self, id);
    return all;
  };
  type.def("__str__", &Graph::ToString)
      .def("to_dot", &Graph::ToDot, "A drawing for Graphviz, coloured by format.")
      .def_prop_ro(
          "inputs",
          [](const Graph& self) {
            nb::dict all;
            for (const ValueId id : self.inputs())
              all[nb::cast(self.value(id).name)] = self.value(id).layout;
            return all;
          },
          "The layout of each input, by name.")
      .def_prop_ro(
          "outputs",
          [=](const Graph& self) {
            return by_name(self, [](const Graph& own, ValueId id) { return own.value(id).layout; });
          },
          "The layout of each output, by name.")
      .def_prop_ro(
          "output_values", [=](const Graph& self) { return by_name(self, ValueIn); },
          "The value of each output, by name.")
      .def_prop_ro(
          "values",
          [](const Graph& self) {
            nb::dict all;
            for (ValueId id = 0; id < std::ssize(self.values()); ++id)
              all[nb::cast(self.value(id).name)] = ValueIn(self, id);
            return all;
          },
          "All inputs, constants and results, by name.")
      .def_prop_ro(
          "nodes",
          [](const Graph& self) {
            std::vector<NodeObject> nodes;
            for (const graph::Node& node : self.nodes()) nodes.emplace_back(self, node);
            return nodes;
          },
          "The nodes, each after those that it reads.");
}

}  // namespace tfmt::python
