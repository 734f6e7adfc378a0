#include <algorithm>
#include <map>
#include <unordered_map>

#include "compute/compile.h"
#include "compute/reorder.h"
#include "core/arithmetic.h"
#include "core/status.h"
#include "io/file.h"
#include "io/safetensors.h"
#include "io/tfmt_file.h"
#include "tfmt/archive.h"

namespace tfmt {
namespace {

// Small enough to be hashed and then written while it is still in the cache.
constexpr int64_t kChecksumChunkBytes = int64_t{256} << 10;

// The layout in which a tensor is stored. It starts at the start of its payload.
absl::StatusOr<Layout> StoredLayout(const Layout& layout) {
  if (layout.owns_padding() && (layout.is_contiguous() || layout.is_dense())) {
    IndexMap map = layout.map();
    map.offset -= layout.offset() + layout.span().low_elem;
    return Layout::FromMap(layout.dtype(), map, layout.format(), true);
  }
  const absl::StatusOr<Layout> own =
      Layout::Create(layout.dtype(), layout.shape(), layout.format());
  return own.ok() ? own : Layout::Create(layout.dtype(), layout.shape());
}

// The bytes of `tensor` in `stored`. They are its own if nothing but its elements lies among them.
absl::StatusOr<Storage> StoredBytes(const Tensor& tensor, const Layout& stored) {
  const Layout& layout = tensor.layout();
  const auto [low, high] = layout.byte_range();
  if ((high - low) * 8 == layout.element_count() * BitWidth(layout.dtype()) &&
      stored.size_bytes() == high - low && stored.SameStructure(layout)) {
    return Storage{tensor.storage().data + low, high - low, false, tensor.storage().owner};
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor clean, CopyAs(tensor.WithoutQuantization(), stored));
  return clean.storage();
}

}  // namespace

class ArchiveWriter::Impl {
 public:
  Impl(std::unique_ptr<AtomicFile> file, Metadata metadata) : file_(std::move(file)) {
    catalog_.chunk_bytes = kChecksumChunkBytes;
    catalog_.metadata = std::move(metadata);
  }

  absl::Status Add(std::string_view name, const Tensor& tensor) {
    TFMT_RETURN_IF_ERROR(CheckText("name", name));
    if (by_name_.contains(std::string(name)))
      return Invalid("the name ", Quoted(name), " is taken");
    Catalog::Entry entry = {{}, {}, tensor.axis_names()};
    for (const Tensor* part : PartsOf(tensor)) {
      TFMT_ASSIGN_OR_RETURN(Catalog::Array array, WriteArray(*part));
      entry.arrays.push_back(std::move(array));
    }
    if (tensor.quantization() != nullptr) entry.groups = tensor.quantization()->groups;
    if (tensor.compute_dtype() != tensor.dtype()) entry.compute_dtype = tensor.compute_dtype();
    by_name_.emplace(name, catalog_.entries.size());
    catalog_.names.emplace_back(name);
    catalog_.entries.push_back(std::move(entry));
    return absl::OkStatus();
  }

  absl::Status AddOpaque(std::string_view name, std::string_view key, const Storage& bytes) {
    TFMT_RETURN_IF_ERROR(CheckText("key", key));
    const auto found = by_name_.find(std::string(name));
    if (found == by_name_.end())
      return Invalid("add tensor ", Quoted(name), " before its opaque form");
    auto& opaque = catalog_.entries[found->second].opaque;
    for (const auto& [taken, payload] : opaque) {
      if (taken == key) return Invalid("tensor ", Quoted(name), " already has ", Quoted(key));
    }
    TFMT_ASSIGN_OR_RETURN(const size_t payload, WritePayload(bytes));
    opaque.emplace_back(key, payload);
    return absl::OkStatus();
  }

  absl::Status Commit() {
    TFMT_ASSIGN_OR_RETURN(const std::string index, EncodeIndex(catalog_));
    TFMT_RETURN_IF_ERROR(file_->Align(kPayloadAlignment));
    const std::string header = EncodeHeader(file_->size(), index);
    TFMT_RETURN_IF_ERROR(file_->Append(index.data(), std::ssize(index)));
    TFMT_RETURN_IF_ERROR(file_->WriteAt(0, header.data(), kHeaderBytes));
    return file_->Commit();
  }

 private:
  // Where an earlier payload came from.
  struct Origin {
    bool owned;
    std::weak_ptr<void> owner;
    size_t payload;
  };

  absl::StatusOr<size_t> WritePayload(const Storage& bytes) {
    TFMT_RETURN_IF_ERROR(file_->Align(kPayloadAlignment));
    Catalog::Payload payload = {file_->size(), bytes.size_bytes};
    for (int64_t at = 0; at < bytes.size_bytes; at += kChecksumChunkBytes) {
      const int64_t length = std::min(kChecksumChunkBytes, bytes.size_bytes - at);
      payload.checksums.push_back(Checksum(bytes.data + at, length));
      TFMT_RETURN_IF_ERROR(file_->Append(bytes.data + at, length));
    }
    catalog_.payloads.push_back(std::move(payload));
    return catalog_.payloads.size() - 1;
  }

  // The caller may have changed the memory since it was written, so its place alone proves nothing.
  bool StillHolds(const Origin& origin, const Storage& bytes) const {
    const Catalog::Payload& payload = catalog_.payloads[origin.payload];
    if ((origin.owned && origin.owner.expired()) || payload.size != bytes.size_bytes) return false;
    for (int64_t at = 0; at < bytes.size_bytes; at += kChecksumChunkBytes) {
      const int64_t length = std::min(kChecksumChunkBytes, bytes.size_bytes - at);
      if (Checksum(bytes.data + at, length) != payload.checksums[at / kChecksumChunkBytes]) {
        return false;
      }
    }
    return true;
  }

  absl::StatusOr<Catalog::Array> WriteArray(const Tensor& tensor) {
    TFMT_ASSIGN_OR_RETURN(Layout stored, StoredLayout(tensor.layout()));
    TFMT_ASSIGN_OR_RETURN(const Storage bytes, StoredBytes(tensor, stored));
    const std::pair<const void*, int64_t> place = {tensor.data(), bytes.size_bytes};
    const auto earlier = origins_.find(place);
    if (earlier != origins_.end() && StillHolds(earlier->second, bytes)) {
      return Catalog::Array{std::move(stored), earlier->second.payload};
    }
    TFMT_ASSIGN_OR_RETURN(const size_t payload, WritePayload(bytes));
    const std::shared_ptr<void>& owner = tensor.storage().owner;
    origins_[place] = {owner.use_count() > 0, owner, payload};
    return Catalog::Array{std::move(stored), payload};
  }

  std::unique_ptr<AtomicFile> file_;
  Catalog catalog_;
  std::unordered_map<std::string, size_t> by_name_;
  std::map<std::pair<const void*, int64_t>, Origin> origins_;
};

ArchiveWriter::ArchiveWriter(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
ArchiveWriter::ArchiveWriter(ArchiveWriter&&) noexcept = default;
ArchiveWriter& ArchiveWriter::operator=(ArchiveWriter&&) noexcept = default;
ArchiveWriter::~ArchiveWriter() = default;

absl::StatusOr<ArchiveWriter> ArchiveWriter::Create(const std::string& path, Metadata metadata) {
  TFMT_RETURN_IF_ERROR(CheckMetadata(metadata));
  TFMT_ASSIGN_OR_RETURN(std::unique_ptr<AtomicFile> file, AtomicFile::Create(path));
  const char blank_header[kHeaderBytes] = {};
  TFMT_RETURN_IF_ERROR(file->Append(blank_header, kHeaderBytes));
  return ArchiveWriter(std::make_unique<Impl>(std::move(file), std::move(metadata)));
}

absl::Status ArchiveWriter::Add(std::string_view name, const Tensor& tensor) {
  return impl_->Add(name, tensor);
}

absl::Status ArchiveWriter::AddOpaque(std::string_view name, std::string_view key,
                                      const Storage& bytes) {
  return impl_->AddOpaque(name, key, bytes);
}

absl::Status ArchiveWriter::Commit() { return impl_->Commit(); }

absl::Status Save(const std::string& path, const NamedTensors& tensors, const Metadata& metadata) {
  if (HasSafetensorsExtension(path)) {
    std::vector<std::pair<std::string, Layout>> declared;
    for (const auto& [name, tensor] : tensors) declared.emplace_back(name, tensor.layout());
    return WriteSafetensors(path, declared, metadata, [&](size_t i) { return tensors[i].second; });
  }
  TFMT_ASSIGN_OR_RETURN(ArchiveWriter writer, ArchiveWriter::Create(path, metadata));
  for (const auto& [name, tensor] : tensors) TFMT_RETURN_IF_ERROR(writer.Add(name, tensor));
  return writer.Commit();
}

}  // namespace tfmt
