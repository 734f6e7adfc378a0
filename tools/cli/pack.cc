// tfmt pack.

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
  return ChooseInChild(Unwrap(onednn::CreateLayoutChooser(ParseRules(arguments.op_rules))), target);
}

}  // namespace

void PackFile(const Arguments& arguments) {
  std::vector<std::unique_ptr<LayoutChooser>> children;
  std::vector<LayoutChooser*> choosers;
  for (const std::string& target : arguments.targets) {
    children.push_back(ChooserFor(target, arguments));
    choosers.push_back(children.back().get());
  }
  const PackOptions options = {.add = arguments.add,
                               .shard_size = ParseShardSize(arguments.shard_size),
                               .progress = ProgressBar("packing")};
  std::vector<Json> targets;
  for (const PackedTarget& target :
       Unwrap(Pack(OpenInput(arguments.input, arguments), arguments.output, choosers, options))) {
    targets.push_back(
        Json::Object({{"platform", target.platform},
                      {"notes", Json::List({target.notes.begin(), target.notes.end()})}}));
    if (arguments.json) continue;
    const bool for_ggml = target.platform.starts_with("ggml");
    PrintLine(
        Cat("for ", target.platform, for_ggml ? ":" : " (--op states what a tensor is for):"));
    for (const std::string& note : target.notes) PrintLine("  " + note);
    if (target.notes.empty())
      PrintLine(for_ggml ? "  no tensor has one of ggml's quantized types"
                         : "  no tensor looks like weights");
  }
  ReportWritten(arguments, {{"targets", Json::List(targets)}});
}

}  // namespace tfmt::cli
