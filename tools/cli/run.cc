// tfmt run.

#include <algorithm>
#include <fstream>

#include "cli/arguments.h"
#include "cli/files.h"
#include "cli/terminal.h"
#include "io/archive/files.h"
#include "tfmt/model.h"

namespace tfmt::cli {
namespace {

// "NAME=FILE", or a file whose tensors have the inputs' names, or else is the only input's.
void ReadInput(const std::string& text, const graph::Graph& graph, const Arguments& arguments,
               NamedTensors& inputs) {
  std::optional<std::string> name;
  for (const graph::ValueId id : graph.inputs()) {
    const std::string& own = graph.value(id).name;
    if (text.starts_with(own + "=") && own.size() >= name.value_or("").size()) name = own;
  }
  if (const size_t equals = text.find('=');
      !name && equals != std::string::npos && !std::ifstream(text))
    name = text.substr(0, equals);
  const std::string path = name ? text.substr(name->size() + 1) : text;
  const Archive file = OpenInput(path, arguments);
  if (!name && graph.inputs().size() == 1) name = graph.value(graph.inputs()[0]).name;
  for (const std::string& stored : file.names()) {
    if (name && file.names().size() > 1 && stored != *name) {
      if (path == text) {
        PrintNote(Cat("ignored ", Quoted(stored), " in ", Quoted(path),
                      ", since the model has no such input; an ONNX input with a default value is "
                      "a constant"));
      }
      continue;
    }
    Tensor tensor = Unwrap(file.Get(stored));
    inputs.emplace_back(name.value_or(stored), std::move(tensor));
  }
}

void ReportRun(const Arguments& arguments, const graph::Model& model, const graph::Context& context,
               const NamedTensors& outputs) {
  const std::vector<std::string> repacked = model.repacked();
  if (!repacked.empty()) {
    PrintNote(Cat("repacked ", CountText(repacked.size(), "weight"),
                  " at load. Quantized weights may need that on any machine; for others, 'tfmt "
                  "optimize' on this machine stores a form that oneDNN has a JIT kernel for"));
  }
  std::vector<Json> described;
  std::vector<Json> steps;
  std::vector<std::vector<std::string>> rows = {{"result", "operation", "kernel", "weights"}};
  for (const auto& [name, tensor] : outputs)
    described.push_back(
        Json::Object({{"name", name}, {"dtype", tensor.dtype()}, {"shape", tensor.shape()}}));
  for (const graph::Step& step : context.steps()) {
    steps.push_back(Json::Object({{"result", step.result},
                                  {"op", step.op},
                                  {"kernel", step.kernel},
                                  {"weights_format", step.weights_format}}));
    rows.push_back({Printable(step.result), step.op, step.kernel, Printable(step.weights_format)});
  }
  if (arguments.json) {
    return PrintJson({{"output", arguments.output},
                      {"outputs", Json::List(described)},
                      {"steps", Json::List(steps)},
                      {"repacked", Json::List({repacked.begin(), repacked.end()})}});
  }
  if (arguments.print) PrintTable(rows);
  for (const auto& [name, tensor] : outputs)
    PrintLine(Cat(Quoted(name), ": ", tensor.dtype(), " ", tensor.shape()));
  PrintLine(Cat("wrote ", Quoted(arguments.output)));
}

}  // namespace

void Run(const Arguments& arguments) {
  if (!TypeOfPath(arguments.output))
    BadUsage("--output", Quoted(arguments.output),
             " must end in .npz, .npy, .safetensors or .tfmt");
  if (Normalized(arguments.input).ends_with(".onnx"))
    BadUsage("FILE", "run 'tfmt optimize' on an ONNX model first");
  CheckOtherFile("--output", arguments.output, arguments.input);
  const graph::Model model =
      Unwrap(graph::Model::Open(arguments.input, {.map = !arguments.no_map}));
  NamedTensors inputs;
  for (const std::string& text : arguments.run_inputs)
    ReadInput(text, model.graph(), arguments, inputs);
  graph::Context context(model);
  const absl::Span<const Tensor> results = Unwrap(context.Run(inputs));
  NamedTensors outputs;
  for (size_t i = 0; i < results.size(); ++i)
    outputs.emplace_back(model.graph().outputs()[i].first, results[i]);
  Unwrap(Save(arguments.output, outputs));
  ReportRun(arguments, model, context, outputs);
}

}  // namespace tfmt::cli
