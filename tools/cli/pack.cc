// tfmt pack.

#include <set>

#include "cli/files.h"
#include "cli/packer.h"
#include "cli/terminal.h"
#include "io/system/system.h"

namespace tfmt::cli {
namespace {

absl::Status WritePackedTensor(const Archive& input, size_t number,
                               const std::vector<PackPlan>& plans, bool add, Copier& copier,
                               ArchiveWriter& writer) {
  const std::string& name = input.names()[number];
  const StoredTensor stored = *input.Describe(name);
  StoreAs as;
  for (const PackPlan& plan : plans) {
    if (plan.packings[number].layout) as.layouts.push_back(*plan.packings[number].layout);
  }
  const bool keep = add || as.layouts.empty();
  if (keep) {
    const std::vector<Layout> old = LayoutsOf(stored);
    as.layouts.insert(as.layouts.begin(), old.begin(), old.end());
  }
  TFMT_RETURN_IF_ERROR(copier.Copy(name, as));
  std::set<std::string> keys = {""};
  for (const PackPlan& plan : plans) {
    const onednn::Packing& packing = plan.packings[number];
    if (!keys.insert(packing.opaque_key).second) continue;
    TFMT_RETURN_IF_ERROR(writer.AddOpaque(name, packing.opaque_key, packing.opaque));
  }
  for (const std::string& key : stored.opaque_keys) {
    if (keep && keys.insert(key).second) TFMT_RETURN_IF_ERROR(copier.CopyOpaque(name, key));
  }
  return absl::OkStatus();
}

absl::Status ReportPacked(const std::vector<PackPlan>& plans, const Arguments& arguments) {
  std::vector<Json> targets;
  for (const PackPlan& plan : plans) {
    targets.push_back(
        Json::Object({{"platform", plan.platform},
                      {"notes", Json::List({plan.notes.begin(), plan.notes.end()})}}));
    if (arguments.json) continue;
    PrintLine(Cat("for ", plan.platform, " (--op states what a tensor is for):"));
    for (const std::string& note : plan.notes) PrintLine("  " + note);
    if (plan.notes.empty()) PrintLine("  no tensor looks like weights");
  }
  return ReportWritten(arguments, {{"targets", Json::List(targets)}});
}

}  // namespace

absl::Status Pack(const Arguments& arguments) {
  TFMT_ASSIGN_OR_RETURN(const auto rules,
                        Rules<WeightUse>::Parse("--op", arguments.op_rules, ParseWeightUse));
  TFMT_ASSIGN_OR_RETURN(const FileType type, PrepareOutput(arguments));
  if (type != FileType::kTfmt)
    return Usage("OUT", Invalid("only a .tfmt file holds packed weights"));
  TFMT_ASSIGN_OR_RETURN(const Archive input, OpenInput(arguments.input, arguments));
  TFMT_ASSIGN_OR_RETURN(ArchiveWriter writer, CreateWriter(arguments, input.metadata()));
  std::vector<PackPlan> plans;
  for (const std::string& target : arguments.targets) {
    TFMT_ASSIGN_OR_RETURN(
        plans.emplace_back(),
        PlanPacking(input, target, rules, DirectoryOf(FollowLinks(arguments.output))));
  }
  {
    Progress progress("packing", TotalBytes(input));
    Copier copier(input, writer);
    for (size_t i = 0; i < input.names().size(); ++i) {
      TFMT_RETURN_IF_ERROR(WritePackedTensor(input, i, plans, arguments.add, copier, writer));
      progress.Advance(input.Describe(input.names()[i])->total_bytes);
    }
    TFMT_RETURN_IF_ERROR(writer.Commit());
  }
  return ReportPacked(plans, arguments);
}

}  // namespace tfmt::cli
