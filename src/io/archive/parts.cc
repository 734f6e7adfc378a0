// Making one archive of the parts that several processes wrote.

#include <unistd.h>

#include <unordered_map>

#include "io/archive/file_type.h"
#include "io/file_limits.h"
#include "io/system/atomic_file.h"
#include "io/tfmt/index_codec.h"
#include "io/tfmt/tfmt_file.h"

namespace tfmt {
namespace {

// A part is a whole .tfmt file, and becomes a shard as it is.
class PartJoiner {
 public:
  absl::Status Append(Catalog part, int64_t size) {
    if (size % kShardGranule != 0 || (base_ > 0 && part.chunk_bytes != joined_.chunk_bytes)) {
      return Invalid("it was not written by ArchiveWriter::CreatePart");
    }
    joined_.chunk_bytes = part.chunk_bytes;
    const size_t first_payload = joined_.payloads.size();
    for (Catalog::Payload& payload : part.payloads) {
      payload.offset += base_;
      payload.first_checksum += joined_.checksums.size();
      joined_.payloads.push_back(std::move(payload));
    }
    joined_.checksums.insert(joined_.checksums.end(), part.checksums.begin(), part.checksums.end());
    base_ += size;
    for (size_t i = 0; i < part.names.size(); ++i) {
      part.entries[i].ShiftPayloads(first_payload);
      TFMT_RETURN_IF_ERROR(Merge(part.names[i], std::move(part.entries[i])));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Catalog> Finish() && {
    for (size_t i = 0; i < joined_.names.size(); ++i) {
      TFMT_RETURN_IF_ERROR(Within(Cat("tensor ", Quoted(joined_.names[i])),
                                  CheckEntry(joined_, joined_.entries[i])));
    }
    return std::move(joined_);
  }

 private:
  absl::Status Merge(const std::string& name, Catalog::Entry entry) {
    const auto [found, is_new] = by_name_.emplace(name, joined_.entries.size());
    if (is_new) {
      joined_.names.push_back(name);
      joined_.entries.push_back(std::move(entry));
      return CheckLimit(joined_.names.size(), kMaxTensors, "tensors");
    }
    return Within(Cat("tensor ", Quoted(name)), joined_.entries[found->second].AddPieces(entry));
  }

  Catalog joined_;
  int64_t base_ = 0;
  std::unordered_map<std::string, size_t> by_name_;
};

absl::Status CheckPartCount(int64_t count) {
  if (count < 1) return Invalid("an archive cannot be made of ", count, " parts");
  return CheckLimit(count, kMaxShards, "shards");
}

absl::Status AppendPart(const std::string& path, std::string_view save_id, PartJoiner& joiner) {
  TFMT_ASSIGN_OR_RETURN(const auto file, Source::Open({{path}}));
  TFMT_ASSIGN_OR_RETURN(Catalog part, Within(Quoted(path), ReadTfmtCatalog(*file)));
  if (part.metadata[std::string(kSaveIdKey)] != save_id) {
    return absl::FailedPreconditionError(Cat(Quoted(path), " was written by another save"));
  }
  return Within(Quoted(path), joiner.Append(std::move(part), file->size()));
}

}  // namespace

absl::Status JoinParts(const std::string& path, std::string_view save_id, int count,
                       const Metadata& metadata) {
  TFMT_RETURN_IF_ERROR(CheckPartCount(count));
  return JoinParts(path, std::vector<std::string>(count, std::string(save_id)), metadata);
}

absl::Status JoinParts(const std::string& path, const std::vector<std::string>& save_ids,
                       const Metadata& metadata) {
  TFMT_RETURN_IF_ERROR(CheckMetadata(metadata));
  TFMT_RETURN_IF_ERROR(CheckTfmtOutput(path, "parts"));
  TFMT_RETURN_IF_ERROR(CheckPartCount(std::ssize(save_ids)));
  const auto count = static_cast<int>(save_ids.size());
  PartJoiner joiner;
  for (int number = 0; number < count; ++number) {
    TFMT_RETURN_IF_ERROR(AppendPart(PartName(path, number), save_ids[number], joiner));
  }
  TFMT_ASSIGN_OR_RETURN(Catalog catalog, std::move(joiner).Finish());
  catalog.metadata = metadata;
  TFMT_ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path, kTfmtShards));
  TFMT_RETURN_IF_ERROR(Within("a sharded archive", CheckName(file->file_name())));
  const char blank_header[kHeaderBytes] = {};
  TFMT_RETURN_IF_ERROR(file->Append(blank_header, kHeaderBytes));
  for (int number = 0; number < count; ++number) {
    TFMT_RETURN_IF_ERROR(file->AdoptShard(PartName(path, number)));
  }
  TFMT_RETURN_IF_ERROR(CommitArchive(*file, catalog, 1));
  // What a killed save by more writers left.
  constexpr int kLongestGap = 256;
  for (int number = count, gap = 0; gap < kLongestGap; ++number) {
    gap = unlink(PartName(path, number).c_str()) == 0 ? 0 : gap + 1;
  }
  return absl::OkStatus();
}

}  // namespace tfmt
