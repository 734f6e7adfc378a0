#include "cli/files.h"

#include <filesystem>

#include "cli/arguments.h"
#include "cli/terminal.h"
#include "core/allocation.h"
#include "io/foreign/export.h"
#include "io/system/source.h"

namespace tfmt::cli {

absl::StatusOr<Archive> OpenInput(const std::string& path, const Arguments& arguments) {
  return Archive::Open(path, {.map = !arguments.no_map, .align = false});
}

absl::StatusOr<FileType> PrepareOutput(const Arguments& arguments) {
  const std::optional<FileType> type = TypeOfPath(arguments.output);
  if (!type && std::filesystem::path(arguments.output).has_extension()) {
    return Usage(
        "OUT", Invalid(Quoted(arguments.output), " must end in .tfmt, .safetensors, .npy or .npz"));
  }
  if (arguments.shard_size && type.value_or(FileType::kTfmt) != FileType::kTfmt) {
    return Usage("--shard-size", Invalid("only a .tfmt file has shards"));
  }
  LargeAllocator() = [directory = DirectoryOf(FollowLinks(arguments.output))](int64_t bytes) {
    return AllocateOnDisk(directory, bytes);
  };
  return type.value_or(FileType::kTfmt);
}

absl::Status CheckOtherFile(std::string_view flag, const std::string& output,
                            const std::string& kept) {
  std::error_code ignored;
  const auto resolved = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(FollowLinks(path), ignored),
                                             ignored);
  };
  if (resolved(output).empty() || resolved(output) != resolved(kept)) return absl::OkStatus();
  return Usage(flag, Invalid("writing ", Quoted(output), " would replace ", Quoted(kept)));
}

absl::StatusOr<ArchiveWriter> CreateWriter(const Arguments& arguments, const Metadata& metadata) {
  std::optional<int64_t> shard_bytes;
  if (arguments.shard_size) {
    TFMT_ASSIGN_OR_RETURN(shard_bytes, Usage("--shard-size", ParseSize(*arguments.shard_size)));
  }
  return ArchiveWriter::Create(arguments.output, metadata, shard_bytes);
}

std::vector<Layout> LayoutsOf(const StoredTensor& stored) {
  std::vector<Layout> layouts = {stored.layout};
  for (const StoredVariant& variant : stored.other_variants) layouts.push_back(variant.layout);
  return layouts;
}

Copier::Copier(const Archive& input, ArchiveWriter& writer) : input_(input), writer_(writer) {
  if (input.type() != FileType::kTfmt) return;
  for (const std::string& name : input.names()) ++ties_[input.Describe(name)->offset].uses_left;
}

absl::Status Copier::Copy(const std::string& name, const StoreAs& as) {
  const StoredTensor stored = *input_.Describe(name);
  if (stored.kind == StoredTensor::Kind::kSet) {
    TFMT_ASSIGN_OR_RETURN(const auto set, input_.GetSet(name));
    return writer_.AddSet(name, set.first, set.second);
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor tensor, input_.Get(name));
  if (stored.kind == StoredTensor::Kind::kSequences) {
    TFMT_ASSIGN_OR_RETURN(const SequenceBatch batch, input_.GetSequences(name));
    TFMT_RETURN_IF_ERROR(writer_.AddSequences(name, batch, as));
  } else {
    TFMT_RETURN_IF_ERROR(writer_.Add(name, tensor, as));
  }
  if (const auto tie = ties_.find(stored.offset); tie != ties_.end()) {
    tie->second.kept = --tie->second.uses_left > 0 ? tensor.storage() : Storage();
  }
  // A small tensor shares its pages with the next ones.
  return stored.size_bytes < kShardGranule ? absl::OkStatus() : input_.Release(name);
}

absl::Status Copier::CopyOpaque(const std::string& name, const std::string& key) {
  TFMT_ASSIGN_OR_RETURN(const Storage bytes, input_.GetOpaque(name, key));
  return writer_.AddOpaque(name, key, bytes);
}

int64_t TotalBytes(const Archive& archive) {
  int64_t bytes = 0;
  for (const std::string& name : archive.names()) bytes += archive.Describe(name)->total_bytes;
  return bytes;
}

Json::Members DescribeTensor(const Archive& archive, const std::string& name) {
  const StoredTensor stored = *archive.Describe(name);
  const auto place = [&](const StoredVariant& variant) {
    // An npz file's members, and pieces, are not used where they lie.
    const bool lies = archive.type() != FileType::kNpz && stored.pieces == 0;
    return Json::Members{{"format", variant.layout.format().name()},
                         {"strides", variant.layout.strides()},
                         {"offset", lies ? Json(variant.offset) : Json()},
                         {"size_bytes", variant.size_bytes}};
  };
  std::vector<Json> variants = {Json::Object(place(stored))};
  for (const StoredVariant& variant : stored.other_variants)
    variants.push_back(Json::Object(place(variant)));
  const std::vector<std::string>& opaque = stored.opaque_keys;
  constexpr const char* kKinds[] = {"tensor", "sequences", "set"};
  Json::Members members = place(stored);
  members.insert(
      members.begin(),
      {{"name", name}, {"dtype", stored.layout.dtype()}, {"shape", stored.layout.shape()}});
  members.insert(members.end(), {{"total_bytes", stored.total_bytes},
                                 {"kind", kKinds[static_cast<int>(stored.kind)]},
                                 {"quantized", stored.quantized},
                                 {"variants", Json::List(variants)},
                                 {"opaque", Json::List({opaque.begin(), opaque.end()})}});
  return members;
}

absl::Status ReportWritten(const Arguments& arguments, Json::Members more) {
  const std::string& path = arguments.output;
  TFMT_ASSIGN_OR_RETURN(const Archive written, OpenInput(path, arguments));
  if (!arguments.json) {
    PrintLine(Cat("wrote ", Quoted(path), ": ", CountText(std::ssize(written.names()), "tensor"),
                  ", ", SizeText(TotalBytes(written))));
    return absl::OkStatus();
  }
  std::vector<Json> tensors;
  for (const std::string& name : written.names()) {
    tensors.push_back(Json::Object(DescribeTensor(written, name)));
  }
  more.insert(more.begin(), {{"output", path}, {"tensors", Json::List(tensors)}});
  PrintJson(more);
  return absl::OkStatus();
}

}  // namespace tfmt::cli
