#include "convert/output.h"

#include <filesystem>

#include "base/status.h"
#include "convert/progress_meter.h"
#include "io/archive/file_type.h"
#include "io/archive/files.h"
#include "io/archive/internals.h"
#include "io/system/atomic_file.h"
#include "tensor/allocation.h"
#include "tfmt/staging.h"

namespace tfmt {
namespace {

size_t FirstPayloadOf(const Archive& archive, const std::string& name) {
  return ArchiveInternals::EntryOf(archive, name).variants[0].payload;
}

}  // namespace

absl::StatusOr<FileType> StrictOutputType(const std::string& path) {
  if (TypeOfPath(path) || IsUrl(path) || !std::filesystem::path(path).has_extension())
    return OutputType(path);
  return AsUsageError(Invalid("the output ", Quoted(path), " must end in ", kOutputEndings));
}

absl::Status WriteOutput(ExportTarget target, OutputSize size, const ProgressCallback& progress,
                         absl::FunctionRef<absl::Status(const ExportTarget&)> write) {
  ProgressMeter meter(progress, size.input_bytes);
  TFMT_RETURN_IF_ERROR(meter.Report(0));
  double written = 0;
  const double input_per_output =
      static_cast<double>(size.input_bytes) / static_cast<double>(size.output_bytes + 1);
  const WriteWatcher watcher = [&](int64_t bytes) {
    written += static_cast<double>(bytes);
    return meter.Report(static_cast<int64_t>(std::min(written * input_per_output, 1e18)));
  };
  if (progress) target.watcher = watcher;
  const LargeAllocations on_disk([folder = ScratchFolderFor(target.path)](int64_t bytes) {
    return AllocateOnDisk(folder, bytes);
  });
  StagedSaves staged;
  TFMT_RETURN_IF_ERROR(write(target));
  TFMT_RETURN_IF_ERROR(meter.Finish());
  return staged.Commit();
}

std::vector<std::string> KeptOpaqueForms(const Archive& input, const Decision& decision) {
  const Catalog::Entry& entry = ArchiveInternals::EntryOf(input, decision.source);
  const Layout& old = *entry.variants[0].layout;
  const Layout& now = decision.layout();
  const bool is_same = now.dtype() == old.dtype() && !decision.quantize && !decision.load &&
                       (now.format() == old.format() || (!now.is_encoded() && !old.is_encoded()));
  std::vector<std::string> keys;
  if (!is_same || ArchiveInternals::IsWritable(input)) return keys;
  for (const auto& [key, payload] : entry.attributes().opaque) keys.push_back(key);
  return keys;
}

std::vector<Layout> LayoutsOf(const StoredTensor& stored) {
  std::vector<Layout> layouts = {stored.layout};
  for (const StoredVariant& variant : stored.other_variants) layouts.push_back(variant.layout);
  return layouts;
}

void ReleasePages(const Archive& archive, const std::string& name) {
  // A small tensor shares its pages with the next ones.
  const Catalog& catalog = ArchiveInternals::CatalogOf(archive);
  int64_t bytes = 0;
  for (const size_t payload : ArchiveInternals::EntryOf(archive, name).AllPayloads())
    bytes += catalog.payloads[payload].size;
  if (bytes >= kShardGranule) archive.Release(name).IgnoreError();
}

absl::StatusOr<Tensor> ValuesOrBytes(const Archive& archive, const std::string& name) {
  if (!ArchiveInternals::EntryOf(archive, name).attributes().unknown)
    return ArchiveInternals::Peek(archive, name);
  TFMT_ASSIGN_OR_RETURN(const Storage bytes, archive.GetBytes(name));
  return BytesAsTensor(bytes);
}

Copier::Copier(const Archive& input, FileWriter& writer) : input_(input), writer_(writer) {
  std::vector<int> uses(ArchiveInternals::CatalogOf(input).payloads.size());
  for (const std::string& name : input.names()) {
    const size_t payload = FirstPayloadOf(input, name);
    if (++uses[payload] > 1) ties_[payload].uses_left = uses[payload];
  }
}

absl::Status Copier::Copy(const std::string& name, const std::string& new_name,
                          const Tensor& values, const StoreAs& as) {
  const Catalog::Attributes& attributes = ArchiveInternals::EntryOf(input_, name).attributes();
  if (attributes.unknown) {
    TFMT_RETURN_IF_ERROR(writer_.AddUnknown(new_name, *attributes.unknown, values));
  } else if (attributes.set) {
    TFMT_RETURN_IF_ERROR(writer_.AddSet(new_name, *attributes.set, values.storage()));
  } else if (const auto& s = attributes.sequences) {
    TFMT_RETURN_IF_ERROR(writer_.AddSequences(
        new_name, {values, s->order, s->lengths, s->beams, s->padding_value}, as));
  } else {
    TFMT_RETURN_IF_ERROR(writer_.Add(new_name, values, as));
  }
  if (const auto tie = ties_.find(FirstPayloadOf(input_, name)); tie != ties_.end()) {
    tie->second.kept = --tie->second.uses_left > 0 ? values.storage() : Storage();
  }
  ReleasePages(input_, name);
  return absl::OkStatus();
}

absl::Status Copier::CopyOpaque(const std::string& name, const std::string& new_name,
                                const std::string& key) {
  TFMT_ASSIGN_OR_RETURN(const Storage bytes, input_.GetOpaque(name, key));
  return writer_.AddOpaque(new_name, key, bytes);
}

}  // namespace tfmt
