#include "tfmt/archive.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "compute/reorder.h"
#include "compute/threads.h"
#include "core/status.h"
#include "io/file.h"
#include "io/safetensors.h"
#include "io/tfmt_file.h"

namespace tfmt {
namespace {

absl::StatusOr<Catalog> ReadCatalog(const Storage& file) {
  if (file.size_bytes == 0) return absl::DataLossError("the file is empty");
  const std::string_view start(reinterpret_cast<const char*>(file.data),
                               std::min<size_t>(file.size_bytes, kTfmtMagic.size()));
  if (kTfmtMagic.starts_with(start)) return ReadTfmtCatalog(file);
  if (LooksLikeSafetensors(file)) return ReadSafetensorsCatalog(file);
  return Invalid("this is neither a .tfmt archive nor safetensors; it starts with ", Quoted(start));
}

}  // namespace

class Archive::Impl {
 public:
  Impl(std::string path, Storage file, Catalog catalog, Checksums checksums)
      : path_(std::move(path)),
        file_(std::move(file)),
        catalog_(std::move(catalog)),
        checksums_(checksums),
        verified_(catalog_.payloads.size()) {}

  const Catalog& catalog() const { return catalog_; }
  bool Contains(std::string_view name) const { return by_name_.contains(name); }

  absl::Status CheckEntries() {
    for (size_t i = 0; i < catalog_.names.size(); ++i) {
      const std::string& name = catalog_.names[i];
      if (!by_name_.emplace(name, &catalog_.entries[i]).second) {
        return absl::DataLossError(Cat(Quoted(path_), ": two tensors are called ", Quoted(name)));
      }
      TFMT_RETURN_IF_ERROR(About(name, TensorIn(file_, catalog_, catalog_.entries[i]).status()));
      if (checksums_ == Checksums::kAtOpen) TFMT_RETURN_IF_ERROR(VerifyAll(name));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<const Catalog::Entry*> Find(std::string_view name) const {
    if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
    constexpr size_t kMostToCompare = 10'000;
    const bool few = catalog_.names.size() <= kMostToCompare;
    return absl::NotFoundError(Cat(Quoted(path_), " has no tensor ", Quoted(name),
                                   few ? Suggestion(name, catalog_.names) : ""));
  }

  // Puts the file and the tensor before an error's message.
  absl::Status About(std::string_view name, const absl::Status& status) const {
    return status.ok() ? status : Within(Cat(Quoted(path_), ": tensor ", Quoted(name)), status);
  }

  absl::StatusOr<Storage> Read(std::string_view name, size_t payload) const {
    if (checksums_ != Checksums::kNever) TFMT_RETURN_IF_ERROR(About(name, Verify(payload)));
    return PayloadIn(file_, catalog_.payloads[payload]);
  }

  absl::StatusOr<Tensor> Mapped(std::string_view name) const {
    TFMT_ASSIGN_OR_RETURN(const Catalog::Entry* entry, Find(name));
    for (const Catalog::Array& array : entry->arrays) {
      TFMT_RETURN_IF_ERROR(Read(name, array.payload).status());
    }
    return TensorIn(file_, catalog_, *entry);
  }

  absl::Status VerifyAll(std::string_view name) const {
    TFMT_ASSIGN_OR_RETURN(const Catalog::Entry* entry, Find(name));
    absl::Status status;
    for (const Catalog::Array& array : entry->arrays) status.Update(Verify(array.payload));
    for (const auto& [key, payload] : entry->opaque) status.Update(Verify(payload));
    return About(name, status);
  }

 private:
  absl::Status Verify(size_t number) const {
    if (verified_[number]) return absl::OkStatus();
    const Catalog::Payload& payload = catalog_.payloads[number];
    const int64_t chunk = catalog_.chunk_bytes;
    const auto length = [&](int64_t i) { return std::min(chunk, payload.size - i * chunk); };
    std::vector<char> bad(payload.checksums.size());
    ParallelRanges(std::ssize(bad), payload.size, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const std::byte* bytes = file_.data + payload.offset + i * chunk;
        bad[i] = Checksum(bytes, length(i)) != payload.checksums[i] ? 1 : 0;
      }
    });
    if (const int64_t i = std::find(bad.begin(), bad.end(), 1) - bad.begin(); i < std::ssize(bad)) {
      return absl::DataLossError(Cat("it is damaged: the checksum of the ", length(i),
                                     " bytes at offset ", payload.offset + i * chunk,
                                     " does not match"));
    }
    verified_[number] = true;
    return absl::OkStatus();
  }

  std::string path_;
  Storage file_;
  Catalog catalog_;
  Checksums checksums_;
  std::unordered_map<std::string_view, const Catalog::Entry*> by_name_;
  mutable std::vector<std::atomic<bool>> verified_;  // One per payload.
};

absl::StatusOr<Archive> Archive::Open(const std::string& path, const OpenOptions& options) {
  TFMT_ASSIGN_OR_RETURN(Storage file, MapFile(path));
  TFMT_ASSIGN_OR_RETURN(Catalog catalog, Within(Quoted(path), ReadCatalog(file)));
  auto impl = std::make_shared<Impl>(path, std::move(file), std::move(catalog), options.checksums);
  TFMT_RETURN_IF_ERROR(impl->CheckEntries());
  return Archive(std::move(impl));
}

const Metadata& Archive::metadata() const { return impl_->catalog().metadata; }
const std::vector<std::string>& Archive::names() const { return impl_->catalog().names; }
bool Archive::Contains(std::string_view name) const { return impl_->Contains(name); }
bool Archive::has_checksums() const { return impl_->catalog().chunk_bytes > 0; }
absl::Status Archive::Verify(std::string_view name) const { return impl_->VerifyAll(name); }

absl::StatusOr<StoredTensor> Archive::Describe(std::string_view name) const {
  TFMT_ASSIGN_OR_RETURN(const Catalog::Entry* entry, impl_->Find(name));
  const Catalog::Payload& payload = impl_->catalog().payloads[entry->arrays[0].payload];
  return StoredTensor{entry->arrays[0].layout, payload.offset, payload.size,
                      entry->arrays.size() > 1};
}

absl::StatusOr<Tensor> Archive::Get(std::string_view name) const {
  TFMT_ASSIGN_OR_RETURN(const StoredTensor stored, Describe(name));
  TFMT_ASSIGN_OR_RETURN(LoadedTensor loaded, Get(name, stored.layout));
  return std::move(loaded.tensor);
}

absl::StatusOr<LoadedTensor> Archive::Get(std::string_view name, const Layout& wanted,
                                          Copying copying) const {
  TFMT_ASSIGN_OR_RETURN(const Tensor stored, impl_->Mapped(name));
  const bool aligned =
      reinterpret_cast<uintptr_t>(stored.data()) * 8 % BitWidth(stored.dtype()) == 0;
  if (std::optional<Tensor> shared = aligned ? ShareAs(stored, wanted) : std::nullopt) {
    return LoadedTensor{*std::move(shared), false};
  }
  if (copying == Copying::kNever) {
    return impl_->About(
        name, absl::FailedPreconditionError(Cat("it is stored ", aligned ? "as " : "misaligned as ",
                                                stored.layout().ToString(), ", so ",
                                                wanted.ToString(), " needs a copy")));
  }
  absl::StatusOr<Tensor> copy = CopyAs(stored, wanted);
  TFMT_RETURN_IF_ERROR(impl_->About(name, copy.status()));
  return LoadedTensor{*std::move(copy), true};
}

absl::StatusOr<LoadedTensor> Archive::Get(std::string_view name, Format wanted,
                                          std::optional<DType> dtype, Copying copying) const {
  TFMT_ASSIGN_OR_RETURN(const StoredTensor stored, Describe(name));
  const absl::StatusOr<Layout> layout = LayoutIn(stored.layout, wanted, dtype);
  TFMT_RETURN_IF_ERROR(impl_->About(name, layout.status()));
  return Get(name, *layout, copying);
}

absl::StatusOr<std::vector<std::string>> Archive::OpaqueKeys(std::string_view name) const {
  TFMT_ASSIGN_OR_RETURN(const Catalog::Entry* entry, impl_->Find(name));
  std::vector<std::string> keys;
  for (const auto& [key, payload] : entry->opaque) keys.push_back(key);
  return keys;
}

absl::StatusOr<Storage> Archive::GetOpaque(std::string_view name, std::string_view key) const {
  TFMT_ASSIGN_OR_RETURN(const Catalog::Entry* entry, impl_->Find(name));
  for (const auto& [stored_key, payload] : entry->opaque) {
    if (stored_key == key) return impl_->Read(name, payload);
  }
  return impl_->About(name, absl::NotFoundError(Cat("it has no opaque form for ", Quoted(key))));
}

}  // namespace tfmt
