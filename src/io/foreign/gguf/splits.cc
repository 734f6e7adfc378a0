#include "io/foreign/gguf/splits.h"

#include <filesystem>

#include "io/foreign/gguf/gguf.h"
#include "io/tfmt/tfmt_file.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

// The later splits are the shards of the first. Their number stands in the name of the first.
std::string LaterSplitName(const std::string& first, const std::string& /*token*/, int64_t shard) {
  constexpr size_t kDigits = 5;
  const size_t end = first.rfind('.');
  return SplitPath(first, shard + 1, *ParseInteger(first.substr(end - kDigits, kDigits)));
}

constexpr ShardScheme kGgufSplits = {LaterSplitName, ManifestOfShard, ShardsListedIn};

absl::Status SaveSplits(const std::string& path, const TypedMetadata& metadata,
                        const std::vector<absl::Span<const Export>>& splits, GgufFileWriter write) {
  const int64_t count = std::ssize(splits);
  // The first file comes last, so a model exists only when it is whole.
  const std::string first = SplitPath(path, 0, count);
  TFMT_ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path, kGgufSplits, first));
  for (int64_t number = 0; number < count; ++number) {
    const TypedMetadata own = MetadataOfSplit(metadata, splits, number);
    if (number > 0) TFMT_RETURN_IF_ERROR(file->AddShard());
    TemporaryFile& part = number == 0 ? *file : *file->shards().back();
    TFMT_RETURN_IF_ERROR(write(part, own, splits[number]));
  }
  return file->Commit();
}

}  // namespace

TypedMetadata MetadataOfSplit(const TypedMetadata& metadata,
                              const std::vector<absl::Span<const Export>>& splits, int64_t number) {
  const auto tensor_count = static_cast<int32_t>(splits.back().end() - splits.front().begin());
  TypedMetadata own = number == 0 ? metadata : TypedMetadata{{}, metadata.gguf_version};
  if (const MetadataValue* alignment = FindValue(metadata, kAlignmentKey))
    SetValue(own, kAlignmentKey, *alignment);
  SetValue(own, kSplitNumberKey, {std::vector{static_cast<uint16_t>(number)}});
  SetValue(own, kSplitCountKey, {std::vector{static_cast<uint16_t>(splits.size())}});
  SetValue(own, kSplitTensorsKey, {std::vector{tensor_count}});
  return own;
}

absl::Status CheckSplitsTarget(const ExportTarget& target, int64_t count) {
  const std::string first = SplitPath(target.path, 0, count);
  std::error_code ignored;
  if (!std::filesystem::exists(std::filesystem::symlink_status(first, ignored)))
    return absl::OkStatus();
  return absl::AlreadyExistsError(
      Cat(Quoted(first), " exists, and the files of a split model cannot all be replaced at ",
          "once; delete it, or choose another name"));
}

absl::StatusOr<std::vector<std::string>> SaveGgufFiles(
    const ExportTarget& target, const TypedMetadata& metadata,
    const std::vector<absl::Span<const Export>>& splits, GgufFileWriter write) {
  if (splits.size() > 1) {
    TFMT_RETURN_IF_ERROR(CheckSplitsTarget(target, std::ssize(splits)));
    TFMT_RETURN_IF_ERROR(SaveSplits(target.path, metadata, splits, write));
    return std::vector{Cat("the model is split into ", splits.size(), " files; open ",
                           Quoted(SplitPath(target.path, 0, std::ssize(splits))))};
  }
  TFMT_ASSIGN_OR_RETURN(const auto file, target.OpenFile());
  TFMT_RETURN_IF_ERROR(write(*file, metadata, splits[0]));
  TFMT_RETURN_IF_ERROR(file->Commit());
  return std::vector<std::string>();
}

}  // namespace tfmt
