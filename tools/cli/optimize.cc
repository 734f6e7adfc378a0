// tfmt optimize.

#include "cli/arguments.h"
#include "cli/files.h"
#include "cli/packer.h"
#include "cli/terminal.h"
#include "graph/passes/verify.h"
#include "io/foreign/export.h"
#include "io/system/atomic_file.h"

namespace tfmt::cli {
namespace {

absl::StatusOr<std::map<std::string, int64_t>> ParseDimensions(
    const std::vector<std::string>& texts) {
  std::map<std::string, int64_t> extents;
  for (const std::string_view text : texts) {
    const size_t equals = text.rfind('=');
    const std::optional<int64_t> extent =
        equals == std::string::npos ? std::nullopt : ParseInteger(Trim(text.substr(equals + 1)));
    if (!extent || *extent < 1)
      return Invalid("write NAME=EXTENT, as in batch=8, not ", Quoted(text));
    extents[std::string(Trim(text.substr(0, equals)))] = *extent;
  }
  return extents;
}

absl::StatusOr<ImageLimits> ParseImageLimits(std::string_view text) {
  TFMT_ASSIGN_OR_RETURN(const NameWithParams call, ParseNameWithParams(text));
  if (call.name != "image2d")
    return Invalid("write it as in 'image2d(pitch_pixels=64)', not ", Quoted(text));
  TFMT_RETURN_IF_ERROR(
      CheckParamNames(call.name, call.params, {"pitch_pixels", "width", "height"}));
  ImageLimits limits;
  for (const auto& [key, limit] : {std::pair("pitch_pixels", &limits.pitch_pixels),
                                   {"width", &limits.width},
                                   {"height", &limits.height}}) {
    if (!call.params.contains(key)) continue;
    TFMT_ASSIGN_OR_RETURN(*limit, IntegerParam(call.name, call.params, key, 1, 1 << 30));
  }
  return limits;
}

absl::StatusOr<std::unique_ptr<graph::Target>> ChooseTarget(const Arguments& arguments,
                                                            std::string& platform) {
  const std::string target = LowerCase(Trim(arguments.target));
  const std::string activations = LowerCase(Trim(arguments.activations));
  if (target.starts_with("image2d")) {
    TFMT_ASSIGN_OR_RETURN(const ImageLimits limits, Usage("--for", ParseImageLimits(target)));
    if (activations != "fastest") return Usage("--activations", Invalid("it is only for onednn"));
    platform = Cat("images with a pitch of ", limits.pitch_pixels, " pixels");
    return Usage("--for", graph::Image2DTarget(limits));
  }
  if (!target.starts_with("onednn"))
    return Usage("--for", Invalid(Quoted(arguments.target), " is not onednn[:ISA] or image2d"));
  TFMT_RETURN_IF_ERROR(ChooseIsa(target));
  platform = onednn::Platform();
  if (activations == "fastest") return graph::OneDnnTarget();
  if (activations == "blocked") return graph::OneDnnTarget(graph::Activations::kBlocked);
  if (activations == "channels_last") return graph::OneDnnTarget(graph::Activations::kChannelsLast);
  return Usage("--activations",
               Invalid(Quoted(activations), " is not fastest, blocked or channels_last"));
}

absl::Status WriteText(const std::string& path, const std::string& text) {
  TFMT_ASSIGN_OR_RETURN(const std::unique_ptr<AtomicFile> file, AtomicFile::Create(path));
  TFMT_RETURN_IF_ERROR(file->Append(text.data(), std::ssize(text)));
  return file->Commit();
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

absl::Status Optimize(const Arguments& arguments) {
  if (TypeOfPath(arguments.output).value_or(FileType::kTfmt) != FileType::kTfmt ||
      LowerCase(arguments.output).ends_with(".onnx")) {
    return Usage("OUT", Invalid("only a .tfmt file holds a graph"));
  }
  TFMT_RETURN_IF_ERROR(CheckOtherFile("OUT", arguments.output, arguments.input));
  for (const std::string& kept : {arguments.input, arguments.output}) {
    if (arguments.dot) TFMT_RETURN_IF_ERROR(CheckOtherFile("--dot", *arguments.dot, kept));
  }
  TFMT_ASSIGN_OR_RETURN(const auto extents, Usage("--dim", ParseDimensions(arguments.dims)));
  std::string platform;
  TFMT_ASSIGN_OR_RETURN(const std::unique_ptr<graph::Target> target,
                        ChooseTarget(arguments, platform));
  TFMT_ASSIGN_OR_RETURN(const graph::Graph before, graph::ImportOnnx(arguments.input, extents));
  TFMT_ASSIGN_OR_RETURN(const graph::Graph after, graph::Optimize(before, *target));
  if (arguments.dot) TFMT_RETURN_IF_ERROR(WriteText(*arguments.dot, after.ToDot()));
  TFMT_RETURN_IF_ERROR(graph::SaveGraph(arguments.output, after, {{"tfmt.platform", platform}}));
  Report(arguments, platform, *target, before, after);
  return absl::OkStatus();
}

}  // namespace tfmt::cli
