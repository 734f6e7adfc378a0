#include "io/archive/internals.h"

#include <algorithm>
#include <cassert>

#include "io/archive/archive_impl.h"
#include "io/archive/files.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/join.h"
#include "io/system/checksum.h"
#include "ops/reorder.h"
#include "tensor/quantization.h"

namespace tfmt {

absl::StatusOr<Archive> ArchiveInternals::FromTensors(const NamedTensors& tensors) {
  Catalog catalog;
  std::vector<Tensor> held;
  for (const auto& [name, tensor] : tensors) {
    std::vector<Catalog::Array> arrays;
    for (const Tensor* part : PartsOf(tensor)) {
      TFMT_ASSIGN_OR_RETURN(Layout stored, StoredLayout(part->layout()));
      catalog.payloads.push_back({0, stored.size_bytes()});
      arrays.push_back({std::make_shared<Layout>(std::move(stored)), catalog.payloads.size() - 1});
    }
    catalog.names.push_back(name);
    Catalog::Entry& entry = catalog.entries.emplace_back(Catalog::Entry{{arrays[0]}});
    if (arrays.size() > 1) entry.EditAttributes().parameters = {arrays.begin() + 1, arrays.end()};
    if (!tensor.axis_names().empty()) entry.EditAttributes().axis_names = tensor.axis_names();
    if (tensor.compute_dtype() != tensor.dtype()) {
      entry.EditAttributes().compute_dtype = tensor.compute_dtype();
    }
    held.push_back(tensor);
  }
  JoinFileLayers("", catalog);
  const auto load = [held = std::move(held)](size_t entry, size_t /*variant*/) {
    return held[entry];
  };
  TFMT_ASSIGN_OR_RETURN(Archive archive, FromLoader(std::move(catalog), load, nullptr));
  std::const_pointer_cast<Archive::Impl>(archive.impl_)->loader_is_free_ = true;
  return archive;
}

absl::StatusOr<Archive> ArchiveInternals::FromLoader(Catalog catalog, Loader load,
                                                     const Archive* like) {
  auto impl =
      std::make_shared<Archive::Impl>("the list of tensors", std::move(catalog),
                                      like != nullptr ? like->impl_->options_ : OpenOptions());
  if (like != nullptr) impl->file_ = like->impl_->file_;
  impl->loader_ = std::move(load);
  if (const absl::Status status = impl->IndexNames(); !status.ok()) {
    return absl::InvalidArgumentError(status.message());
  }
  return Archive(std::move(impl));
}

absl::StatusOr<Archive> ArchiveInternals::FromCatalog(Catalog catalog, const Archive& like,
                                                      std::string_view recipe) {
  const Archive::Impl& own = *like.impl_;
  TFMT_ASSIGN_OR_RETURN(Archive archive, Archive::Impl::Check(own.label_, std::move(catalog),
                                                              own.file_, own.options_));
  std::const_pointer_cast<Archive::Impl>(archive.impl_)->recipe_ =
      Cat(VersionOf(like).value_or(""), Checksum(recipe.data(), std::ssize(recipe)));
  return archive;
}

absl::StatusOr<Tensor> ArchiveInternals::Peek(const Archive& archive, std::string_view name,
                                              std::optional<size_t> variant) {
  return archive.impl_->With(name, [&](const Catalog::Entry& entry) {
    return archive.impl_->Load(entry, variant.value_or(Archive::Impl::Choose(entry, nullptr)),
                               PayloadReader::Use::kPeek);
  });
}

bool ArchiveInternals::CanBeOpenedAgain(const Archive& archive) {
  const auto is_a_file = [](const auto& source) { return !source->files().empty(); };
  return !archive.impl_->loader_ && !IsWritable(archive) &&
         std::ranges::all_of(CatalogOf(archive).sources, is_a_file);
}

std::optional<std::string> ArchiveInternals::VersionOf(const Archive& archive) {
  if (!CanBeOpenedAgain(archive)) return std::nullopt;
  const Catalog& catalog = CatalogOf(archive);
  std::string version = archive.impl_->recipe_;
  for (const auto& source : catalog.sources) {
    for (const InputFile& file : source->files()) {
      if (file.version.empty()) return std::nullopt;
      version += Cat(file.size, " ", file.version, "\n");
    }
  }
  if (catalog.folder == nullptr) return version;
  version += catalog.folder->config.ToString();
  for (const auto& [name, file] : catalog.folder->quantization_files)
    version += name + file.ToString();
  return version;
}

absl::StatusOr<Archive> ArchiveInternals::Unjoined(const Archive& archive) {
  const auto is_edited = [&](const std::string& name) { return IsEdited(archive, name); };
  if (CatalogOf(archive).unjoined == nullptr || std::ranges::any_of(archive.names(), is_edited))
    return archive;
  return archive.impl_->Unjoined();
}

std::shared_ptr<const ModelFolder> ArchiveInternals::FolderOf(const Archive& archive) {
  const std::shared_ptr<const ModelFolder>& folder = CatalogOf(archive).folder;
  if (folder == nullptr || !IsWritable(archive)) return folder;
  auto current = std::make_shared<ModelFolder>(*folder);
  std::erase_if(current->joined, [&](const auto& layer) { return IsEdited(archive, layer.first); });
  return current;
}

bool ArchiveInternals::IsEdited(const Archive& archive, std::string_view name) {
  if (!IsWritable(archive) || archive.impl_->loader_) return false;
  const Catalog::Entry& entry = EntryOf(archive, name);
  return archive.impl_->payloads_.IsEdited(entry, entry.variants[0].payload);
}

absl::StatusOr<Archive> Unjoined(const Archive& archive) {
  return ArchiveInternals::Unjoined(archive);
}

const Catalog::Entry& ArchiveInternals::EntryOf(const Archive& archive, std::string_view name) {
  assert(archive.Contains(name));
  return *archive.impl_->by_name_.at(name);
}

const Catalog& ArchiveInternals::CatalogOf(const Archive& archive) {
  return archive.impl_->catalog_;
}

const AllowedLosses& ArchiveInternals::Allowed(const Archive& archive) {
  return archive.impl_->options_.allow;
}

bool ArchiveInternals::IsWritable(const Archive& archive) {
  return archive.impl_->options_.writable;
}

std::optional<FileId> ArchiveInternals::FileOf(const Archive& archive) {
  return archive.impl_->file_;
}

}  // namespace tfmt
