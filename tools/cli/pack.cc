// tfmt pack.

#include <algorithm>

#include "cli/arguments.h"
#include "cli/child_chooser.h"
#include "cli/files.h"
#include "cli/terminal.h"
#include "tfmt/onednn.h"

namespace tfmt::cli {
namespace {

std::unique_ptr<LayoutChooser> ChooserFor(const std::string& target, const Arguments& arguments) {
  const auto [library, isa] = ParseTarget(target);
  if (library == "ggml") return Unwrap(CreateGgmlChooser(isa.value_or("")), "--for");
  if (library == "torch") {
    const DType scales = Unwrap(ParseDType(arguments.scale_dtype.value_or("f32")), "--scale-dtype");
    return Unwrap(CreateTorchChooser(isa.value_or(""), scales));
  }
  return ChooseInChild(Unwrap(onednn::CreateLayoutChooser(ParseRules(arguments.op_rules))), target);
}

}  // namespace

void PackFile(const Arguments& arguments) {
  const auto is_for = [&](std::string_view library) {
    return std::ranges::any_of(arguments.targets, [&](const std::string& target) {
      return ParseTarget(target).first == library;
    });
  };
  if (arguments.scale_dtype && !is_for("torch")) BadUsage("--scale-dtype", "it is only for torch");
  if (!arguments.op_rules.empty() && !is_for("onednn")) BadUsage("--op", "it is only for onednn");
  std::vector<std::unique_ptr<LayoutChooser>> children;
  std::vector<LayoutChooser*> choosers;
  for (const std::string& target : arguments.targets) {
    children.push_back(ChooserFor(target, arguments));
    choosers.push_back(children.back().get());
  }
  const PackOptions options = {.add = arguments.add,
                               .shard_size = ParseSizeOption("--shard-size", arguments.shard_size),
                               .progress = ProgressBar("packing")};
  std::vector<Json> targets;
  for (const PackedTarget& target :
       Unwrap(Pack(OpenInput(arguments.input, arguments), arguments.output, choosers, options))) {
    targets.push_back(
        Json::Object({{"platform", target.platform},
                      {"notes", Json::List({target.notes.begin(), target.notes.end()})}}));
    if (arguments.json) continue;
    const bool for_onednn = target.platform.starts_with("oneDNN");
    PrintLine(
        Cat("for ", target.platform, for_onednn ? " (--op states what a tensor is for):" : ":"));
    for (const std::string& note : target.notes) PrintLine("  " + note);
    if (target.notes.empty())
      PrintLine(for_onednn ? "  no tensor looks like weights"
                           : "  no tensor has an encoding that it takes; convert IN to q4_0 first");
  }
  ReportWritten(arguments, {{"targets", Json::List(targets)}});
}

}  // namespace tfmt::cli
