// tfmt optimize.

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "cli/arguments.h"
#include "cli/files.h"
#include "cli/terminal.h"
#include "io/archive/files.h"
#include "tfmt/onednn.h"
#include "tfmt/passes.h"
#include "tfmt/staging.h"

namespace tfmt::cli {
namespace {

std::map<std::string, int64_t> ParseDimensions(const std::vector<std::string>& texts) {
  std::map<std::string, int64_t> extents;
  for (const std::string& text : texts) {
    const size_t equals = text.rfind('=');
    int64_t extent = 0;
    if (equals == std::string::npos || !absl::SimpleAtoi(text.substr(equals + 1), &extent) ||
        extent < 1) {
      BadUsage("--dim", "write NAME=EXTENT, as in batch=8, not ", Quoted(text));
    }
    extents[std::string(absl::StripAsciiWhitespace(text.substr(0, equals)))] = extent;
  }
  return extents;
}

ImageLimits ParseImageLimits(std::string_view text) {
  const NameWithParams call = Unwrap(ParseNameWithParams(text), "--for");
  if (call.name != "image2d")
    BadUsage("--for", "write it as in 'image2d(pitch_pixels=64)', not ", Quoted(text));
  Unwrap(CheckParamNames(call.name, call.params, {"pitch_pixels", "width", "height"}), "--for");
  ImageLimits limits;
  for (const auto& [key, limit] : {std::pair("pitch_pixels", &limits.pitch_pixels),
                                   {"width", &limits.width},
                                   {"height", &limits.height}}) {
    if (!call.params.contains(key)) continue;
    *limit = Unwrap(IntegerParam(call.name, call.params, key, 1, 1 << 30), "--for");
  }
  return limits;
}

std::unique_ptr<graph::Target> ChooseTarget(const Arguments& arguments, std::string& platform) {
  const std::string target = Normalized(arguments.target);
  const std::string activations = Normalized(arguments.activations);
  if (target.starts_with("image2d")) {
    const ImageLimits limits = ParseImageLimits(target);
    if (activations != "fastest") BadUsage("--activations", "it is only for onednn");
    platform = Cat("images with a pitch of ", limits.pitch_pixels, " pixels");
    return Unwrap(graph::Image2DTarget(limits), "--for");
  }
  if (!target.starts_with("onednn"))
    BadUsage("--for", Quoted(arguments.target), " is not onednn[:ISA] or image2d");
  ChooseIsa(target);
  platform = onednn::Platform();
  if (activations == "fastest") return graph::OneDnnTarget();
  if (activations == "blocked") return graph::OneDnnTarget(graph::Activations::kBlocked);
  if (activations == "channels_last") return graph::OneDnnTarget(graph::Activations::kChannelsLast);
  BadUsage("--activations", Quoted(activations), " is not fastest, blocked or channels_last");
}

void Report(const Arguments& arguments, const std::string& platform, const graph::Target& target,
            const graph::Graph& before, const graph::Graph& after) {
  Json::Members members = {{"output", arguments.output}, {"platform", platform}};
  std::vector<std::vector<std::string>> rows = {
      {"", "nodes", "activation reorders", "weight reorders", "moved per run"}};
  for (const auto& [when, own] : {std::pair("before", &before), {"after", &after}}) {
    const graph::ReorderCount count = graph::CountReorders(*own, target);
    members.emplace_back(when, Json::Object({{"nodes", own->nodes().size()},
                                             {"activation_reorders", count.activations},
                                             {"weight_reorders", count.weights},
                                             {"bytes_moved", count.bytes}}));
    rows.push_back({when, Cat(own->nodes().size()), Cat(count.activations), Cat(count.weights),
                    SizeText(count.bytes)});
  }
  const std::vector<std::string> unsupported = graph::UnsupportedOperations(after);
  members.emplace_back("unsupported", Json::List({unsupported.begin(), unsupported.end()}));
  if (arguments.print) members.emplace_back("graph", after.ToString());
  if (arguments.json) return PrintJson(members);
  if (arguments.print) PrintLine(after.ToString());
  PrintTable(rows);
  PrintLine(Cat("wrote ", Quoted(arguments.output), " for ", platform));
  for (const std::string& name : unsupported)
    PrintNote(Cat("kept the operation ", Quoted(name), " row-major; 'tfmt run' cannot run it"));
}

}  // namespace

void Optimize(const Arguments& arguments) {
  if (TypeOfPath(arguments.output).value_or(FileType::kTfmt) != FileType::kTfmt ||
      Normalized(arguments.output).ends_with(".onnx")) {
    BadUsage("OUT", "only a .tfmt file holds a graph");
  }
  CheckOtherFile("OUT", arguments.output, arguments.input);
  for (const std::string& kept : {arguments.input, arguments.output}) {
    if (arguments.dot) CheckOtherFile("--dot", *arguments.dot, kept);
  }
  const auto extents = ParseDimensions(arguments.dims);
  std::string platform;
  const std::unique_ptr<graph::Target> target = ChooseTarget(arguments, platform);
  const graph::Graph before =
      Unwrap(graph::ImportOnnx(arguments.input, extents,
                               arguments.fixed ? graph::Shapes::kFixed : graph::Shapes::kSymbolic));
  for (const std::string& source : before.source_files()) {
    CheckOtherFile("OUT", arguments.output, source);
    if (arguments.dot) CheckOtherFile("--dot", *arguments.dot, source);
  }
  const graph::Graph after = Unwrap(graph::Optimize(before, *target));
  if (arguments.dot) Unwrap(SaveText(*arguments.dot, after.ToDot()));
  Unwrap(graph::SaveGraph(arguments.output, after, {{"tfmt.platform", platform}}));
  Report(arguments, platform, *target, before, after);
}

}  // namespace tfmt::cli
