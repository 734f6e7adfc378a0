// The last step of a conversion: carrying out its decisions.

#include "convert/archive_plan.h"
#include "convert/conversion.h"
#include "convert/output.h"
#include "io/archive/input_watch.h"
#include "io/archive/internals.h"
#include "io/system/atomic_folder.h"

namespace tfmt {

std::vector<Export> Conversion::Exports() const {
  const DecisionExports maker(input(), requantize_, target_.allow);
  std::vector<Export> exports;
  exports.reserve(decisions_.size());
  for (const Decision& decision : decisions_) {
    if (!decision.is_left_out()) exports.push_back(maker.For(decision));
  }
  return exports;
}

absl::StatusOr<std::unique_ptr<PlannedSave>> Conversion::PlanSave(
    const ExportTarget& target) const {
  TFMT_ASSIGN_OR_RETURN(std::unique_ptr<PlannedSave> save,
                        target.type == FileType::kTfmt
                            ? PlanArchive(input(), decisions_, requantize_, target, Exports())
                            : PlanExports(target, Exports()));
  // A part that was written while a loss was allowed has not been checked for it.
  save->blueprint.DependOn(Cat(static_cast<int>(target.type), int{requantize_},
                               int{target.allow.contains(Loss::kValues)},
                               int{target.allow.contains(Loss::kAttributes)},
                               ArchiveInternals::VersionOf(input()).value_or("")));
  return save;
}

// Writes tensors that are in memory, or may have been edited, to a .tfmt file. Only their values
// show which of them are tied, so no offset is known beforehand.
absl::Status Conversion::StreamArchive(const ExportTarget& target) const {
  TFMT_ASSIGN_OR_RETURN(const auto writer, CreateTfmtWriter(target));
  Copier copier(input(), *writer);
  for (const Decision& decision : decisions_) {
    if (decision.is_left_out()) continue;
    const std::string source(decision.source);
    TFMT_ASSIGN_OR_RETURN(const Tensor values,
                          CheckedValues(input(), decision, requantize_, target_.allow));
    StoreAs as;
    for (const auto& layout : decision.layouts) as.layouts.push_back(*layout);
    if (decision.quantize) {
      TFMT_ASSIGN_OR_RETURN(
          as.quantization,
          Within("tensor " + Quoted(source), CheckedQuantization(values, decision, target_.allow)));
    }
    TFMT_RETURN_IF_ERROR(copier.Copy(source, decision.name, values, as));
    for (const std::string& key : KeptOpaqueForms(input(), decision))
      TFMT_RETURN_IF_ERROR(copier.CopyOpaque(source, decision.name, key));
  }
  return writer->Commit();
}

absl::StatusOr<Warnings> Conversion::Write(const ProgressCallback& progress,
                                           PartExecutor* executor) const {
  OutputSize size;
  for (const Decision& decision : decisions_) {
    if (decision.is_left_out()) continue;
    size.input_bytes += input().Describe(decision.source)->total_bytes;
    for (const auto& layout : decision.layouts) size.output_bytes += layout->size_bytes();
  }
  const DraftOptions options = {
      .resumable = ArchiveInternals::VersionOf(input()).has_value(),
      .check_input = [&](bool at_end) { return CheckInput(input(), at_end); },
      .executor = executor};
  Warnings notes = notes_;
  TFMT_RETURN_IF_ERROR(
      WriteOutput(target_, size, progress, [&](const ExportTarget& target) -> absl::Status {
        if (target.type == FileType::kTfmt && !ArchiveInternals::CanBeOpenedAgain(input()))
          return StreamArchive(target);
        if (target.type == FileType::kFolder)
          TFMT_RETURN_IF_ERROR(AtomicFolder::RemoveLeftovers(target.path));
        TFMT_ASSIGN_OR_RETURN(const auto save, PlanSave(target));
        TFMT_ASSIGN_OR_RETURN(const Warnings more, save->Save(options));
        notes.insert(notes.end(), more.begin(), more.end());
        return absl::OkStatus();
      }));
  return notes;
}

}  // namespace tfmt
