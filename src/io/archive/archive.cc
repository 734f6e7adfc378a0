#include "tfmt/archive.h"

#include <algorithm>
#include <filesystem>

#include "io/archive/archive_impl.h"
#include "io/system/pending_save.h"
#include "io/typed_metadata.h"
#include "io/values/losses.h"
#include "ops/reorder.h"
#include "tensor/host.h"

namespace tfmt {

absl::StatusOr<Archive> Archive::Open(const std::string& path, const OpenOptions& options) {
  constexpr int kMostTries = 1000;
  if (IsUrl(path)) return Impl::OpenUrl(path, options);
  const std::string name = PendingSave::CurrentName(path);
  TFMT_RETURN_IF_ERROR(CheckPath(name));
  std::error_code ignored;
  for (int tries = 0; std::filesystem::is_directory(name, ignored);) {
    const std::optional<FileId> before = FileId::Of(name);
    absl::StatusOr<Archive> archive = Impl::OpenFolder(name, path, options);
    // A save may have exchanged the folder between two of its files.
    if (FileId::Of(name) == before || ++tries == kMostTries) return archive;
  }
  for (int tries = 0;;) {
    TFMT_ASSIGN_OR_RETURN(const std::shared_ptr<const Source> file,
                          Source::Open({{name}}, {options.map, options.writable}));
    absl::StatusOr<Archive> archive = Impl::Open(file, path, options);
    // A save may have replaced the file since it was opened, and removed its shards.
    if (archive.ok() || FileId::Of(name) == file->files()[0].id || ++tries == kMostTries)
      return archive;
  }
}

absl::StatusOr<Archive> Archive::FromBytes(const Storage& bytes, const OpenOptions& options) {
  TFMT_RETURN_IF_ERROR(CheckHost(bytes));
  if (bytes.size_bytes < 0 || (bytes.data == nullptr && bytes.size_bytes > 0)) {
    return Invalid("the buffer has a negative size or a null pointer; its size is ",
                   bytes.size_bytes);
  }
  return Impl::Open(Source::InMemory(bytes), "", options);
}

FileType Archive::type() const { return impl_->catalog().type; }
const Metadata& Archive::metadata() const { return impl_->TextMetadata(); }
const std::vector<std::string>& Archive::notes() const { return impl_->catalog().notes; }
const std::vector<std::string>& Archive::names() const { return impl_->catalog().names; }
bool Archive::Contains(std::string_view name) const { return impl_->Contains(name); }

absl::StatusOr<TypedMetadata> Archive::typed_metadata() const {
  return WithAllItems(metadata_in_place());
}

TypedMetadata Archive::metadata_in_place() const {
  const Catalog& catalog = impl_->catalog();
  return catalog.typed_metadata ? *catalog.typed_metadata : AsTyped(catalog.metadata);
}

absl::StatusOr<StoredTensor> Archive::Describe(std::string_view name) const {
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::StatusOr<StoredTensor> {
    const auto describe = [&](const Catalog::Array& array) {
      const Catalog::Payload& payload = impl_->catalog().payloads[array.payload];
      return StoredVariant{*array.layout, payload.offset,
                           impl_->catalog().BytesOf(entry, array.payload)};
    };
    const Catalog::Attributes& more = entry.attributes();
    StoredTensor stored = {describe(entry.variants[0])};
    std::transform(entry.variants.begin() + 1, entry.variants.end(),
                   std::back_inserter(stored.other_variants), describe);
    for (const auto& [key, payload] : more.opaque) stored.opaque_keys.push_back(key);
    stored.quantized = !more.parameters.empty();
    stored.pieces = std::ssize(more.pieces);
    if (stored.pieces > 0) {
      stored.offset = describe(more.pieces[0].array).offset;
      stored.size_bytes = stored.layout.size_bytes();
    }
    for (const size_t payload : entry.AllPayloads())
      stored.total_bytes += impl_->catalog().BytesOf(entry, payload);
    for (const Catalog::Array& array : more.parameters)
      stored.parameter_bytes += describe(array).size_bytes;
    if (stored.quantized) stored.scales = *more.parameters[0].layout;
    stored.groups = more.groups;
    stored.unknown = more.unknown;
    if (more.sequences) stored.kind = StoredTensor::Kind::kSequences;
    if (more.set) stored.kind = StoredTensor::Kind::kSet;
    return stored;
  });
}

absl::StatusOr<Tensor> Archive::Get(std::string_view name) const { return GetSlice(name, {}); }

absl::StatusOr<Tensor> Archive::GetSlice(std::string_view name,
                                         absl::Span<const AxisSlice> slices) const {
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::StatusOr<Tensor> {
    const size_t variant = Impl::Choose(entry, nullptr);
    return slices.empty() ? impl_->Load(entry, variant, Impl::Use::kLend)
                          : impl_->LoadSlice(entry, variant, slices);
  });
}

absl::StatusOr<LoadedTensor> Archive::Get(std::string_view name, const Layout& wanted,
                                          Copying copying) const {
  return impl_->With(name,
                     [&](const Impl::Entry& entry) { return impl_->Get(entry, wanted, copying); });
}

absl::StatusOr<LoadedTensor> Archive::Get(std::string_view name, Format wanted,
                                          std::optional<DType> dtype, Copying copying) const {
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::StatusOr<LoadedTensor> {
    TFMT_RETURN_IF_ERROR(Impl::CheckKnown(entry));
    const auto* named =
        std::find_if(entry.variants.begin(), entry.variants.end() - 1,
                     [&](const auto& variant) { return variant.layout->format() == wanted; });
    TFMT_ASSIGN_OR_RETURN(const Layout layout, LayoutIn(*named->layout, wanted, dtype));
    return impl_->Get(entry, layout, copying);
  });
}

absl::Status Archive::ReadInto(std::string_view name, const Tensor& destination) const {
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(
        const Tensor stored,
        impl_->Load(entry, Impl::Choose(entry, &destination.layout()), Impl::Use::kPeek));
    return impl_->payloads().Guarded(entry, [&] {
      TFMT_RETURN_IF_ERROR(destination.quantization() != nullptr
                               ? CheckCarriedFields(stored, Format(), impl_->allow())
                               : CheckLosses(stored, destination.layout(), impl_->allow()));
      return Reorder(stored, destination);
    });
  });
}

absl::StatusOr<SequenceBatch> Archive::GetSequences(std::string_view name) const {
  TFMT_ASSIGN_OR_RETURN(const Tensor data, Get(name));
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::StatusOr<SequenceBatch> {
    const std::optional<Catalog::Sequences>& stored = entry.attributes().sequences;
    if (!stored) return Invalid("it is not a batch of sequences; use Get()");
    return SequenceBatch{data, stored->order, stored->lengths, stored->beams,
                         stored->padding_value};
  });
}

absl::StatusOr<std::pair<TensorSet, Storage>> Archive::GetSet(std::string_view name) const {
  return impl_->With(
      name, [&](const Impl::Entry& entry) -> absl::StatusOr<std::pair<TensorSet, Storage>> {
        if (!entry.attributes().set) return Invalid("it is not a set of tensors; use Get()");
        TFMT_ASSIGN_OR_RETURN(const Storage bytes,
                              impl_->payloads().Read(entry.variants[0].payload, Impl::Use::kLend));
        return std::pair(*entry.attributes().set, bytes);
      });
}

absl::StatusOr<Storage> Archive::GetOpaque(std::string_view name, std::string_view key) const {
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::StatusOr<Storage> {
    for (const auto& [stored_key, payload] : entry.attributes().opaque) {
      if (stored_key == key) return impl_->payloads().Read(payload, Impl::Use::kLend);
    }
    return absl::NotFoundError(Cat("it has no opaque form for ", Quoted(key)));
  });
}

absl::StatusOr<Storage> Archive::GetBytes(std::string_view name) const {
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::StatusOr<Storage> {
    const bool scattered =
        impl_->catalog().original_arrays != nullptr && !entry.variants[0].layout->is_contiguous();
    if (entry.attributes().pieces.empty() && !scattered) {
      return impl_->payloads().Read(entry.variants[0].payload, Impl::Use::kLend);
    }
    TFMT_ASSIGN_OR_RETURN(Tensor whole, impl_->Load(entry, 0, Impl::Use::kLend));
    if (scattered) {
      TFMT_ASSIGN_OR_RETURN(whole, Copy(whole));
    }
    return whole.storage();
  });
}

absl::Status Archive::Prefetch(std::string_view name) const {
  return impl_->Advise(name, Source::Advice::kPrefetch);
}
absl::Status Archive::Release(std::string_view name) const {
  return impl_->Advise(name, Source::Advice::kRelease);
}

absl::Status Archive::Verify(std::string_view name) const {
  return impl_->With(name, [&](const Impl::Entry& entry) { return impl_->Verify(entry); });
}

}  // namespace tfmt
