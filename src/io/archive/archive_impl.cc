#include "io/archive/archive_impl.h"

#include <algorithm>

#include "io/archive/file_type.h"
#include "io/archive/gather.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/join.h"
#include "io/typed_metadata.h"
#include "io/values/losses.h"
#include "layout/swizzle.h"
#include "ops/reorder.h"
#include "tensor/quantization.h"

namespace tfmt {
namespace {

// The arrays of one variant: its values, and then its scales and zero points.
absl::InlinedVector<const Catalog::Array*, 3> ArraysOf(const Catalog::Entry& entry,
                                                       size_t variant) {
  absl::InlinedVector<const Catalog::Array*, 3> arrays = {&entry.variants[variant]};
  for (const Catalog::Array& array : entry.attributes().parameters) arrays.push_back(&array);
  return arrays;
}

// The tensor, its scales and its zero points, each in memory of just its own size.
absl::StatusOr<Tensor> Compacted(const Tensor& tensor) {
  // A view that cuts blocks needs those around it.
  if (tensor.layout().is_encoded() && !tensor.layout().owns_padding()) return tensor;
  TFMT_ASSIGN_OR_RETURN(Tensor copy, Copy(tensor));
  if (tensor.quantization() == nullptr) return copy;
  Quantization own = *tensor.quantization();
  TFMT_ASSIGN_OR_RETURN(own.scales, Copy(own.scales));
  if (own.zero_points) {
    TFMT_ASSIGN_OR_RETURN(own.zero_points, Copy(*own.zero_points));
  }
  return copy.WithQuantization(own);
}

}  // namespace

absl::StatusOr<Tensor> SliceAxes(Tensor tensor, absl::Span<const AxisSlice> slices) {
  for (int axis = 0; axis < std::ssize(slices); ++axis) {
    const AxisSlice& slice = slices[axis];
    TFMT_ASSIGN_OR_RETURN(tensor, Slice(tensor, axis, slice.start, slice.stop, slice.step));
  }
  return tensor;
}

absl::StatusOr<Archive> Archive::Impl::Open(const std::shared_ptr<const Source>& file,
                                            const std::string& path, const OpenOptions& options) {
  const std::string label = path.empty() ? "the file in memory" : Quoted(WithoutSecrets(path));
  TFMT_ASSIGN_OR_RETURN(Catalog catalog, Within(label, ReadCatalog(file, path)));
  JoinFileLayers(path, catalog);
  return Check(label, std::move(catalog),
               path.empty() ? std::nullopt : std::optional(file->files()[0].id), options);
}

absl::StatusOr<Archive> Archive::Impl::OpenUrl(const std::string& url, const OpenOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const RemotePath remote, RemotePath::Mount(url));
  TFMT_ASSIGN_OR_RETURN(const RemoteEntry entry, remote.Stat());
  if (entry.is_folder) return OpenFolder(remote.path(), WithoutSecrets(url), options);
  TFMT_ASSIGN_OR_RETURN(const auto file,
                        Source::Open({{remote.path()}}, {false, options.writable}));
  return Open(file, remote.path(), options);
}

absl::StatusOr<Archive> Archive::Impl::OpenFolder(const std::string& name, const std::string& path,
                                                  const OpenOptions& options) {
  TFMT_ASSIGN_OR_RETURN(
      Catalog catalog,
      Within(Quoted(path), ReadFolderCatalog(name, {options.map, options.writable}, ReadCatalog)));
  return Check(Quoted(path), std::move(catalog), FileId::Of(name), options);
}

absl::StatusOr<Archive> Archive::Impl::Unjoined() const {
  return Check(label_, *catalog_.unjoined, file_, options_);
}

absl::StatusOr<Archive> Archive::Impl::Check(const std::string& label, Catalog catalog,
                                             std::optional<FileId> file,
                                             const OpenOptions& options) {
  auto impl = std::make_shared<Impl>(label, std::move(catalog), options);
  impl->file_ = file;
  impl->options_.writable = file && options.writable;
  TFMT_RETURN_IF_ERROR(impl->IndexNames());
  for (const std::string& name : impl->catalog_.names) {
    TFMT_RETURN_IF_ERROR(impl->With(name, [&](const Entry& entry) {
      absl::Status status = CheckEntry(impl->catalog_, entry);
      return status.ok() && options.checksums == Checksums::kAtOpen ? impl->Verify(entry) : status;
    }));
  }
  return Archive(std::move(impl));
}

const Metadata& Archive::Impl::TextMetadata() const {
  if (!catalog_.typed_metadata) return catalog_.metadata;
  std::call_once(text_made_, [&] { text_ = AsText(*catalog_.typed_metadata); });
  return text_;
}

absl::Status Archive::Impl::IndexNames() {
  by_name_.reserve(catalog_.names.size());
  for (size_t i = 0; i < catalog_.names.size(); ++i) {
    if (!by_name_.emplace(catalog_.names[i], &catalog_.entries[i]).second) {
      return Damaged(label_, ": two tensors are called ", Quoted(catalog_.names[i]));
    }
  }
  return absl::OkStatus();
}

absl::Status Archive::Impl::CheckKnown(const Entry& entry) {
  const std::optional<UnknownArray>& unknown = entry.attributes().unknown;
  if (!unknown) return absl::OkStatus();
  return absl::UnimplementedError(Cat("tfmt does not have its dtype ", Quoted(unknown->dtype),
                                      "; it can be copied, or read as bytes"));
}

size_t Archive::Impl::Choose(const Entry& entry, const Layout* wanted) {
  const auto rank = [&](const Catalog::Array& variant) {
    if (wanted != nullptr && CanShare(*variant.layout, *wanted)) return 0;
    const Swizzle* swizzle = variant.layout->map().swizzle;
    return swizzle == nullptr || swizzle->CheckUsable().ok() ? 1 : 2;
  };
  const auto better = [&](const auto& a, const auto& b) { return rank(a) < rank(b); };
  return std::min_element(entry.variants.begin(), entry.variants.end(), better) -
         entry.variants.begin();
}

int Archive::Impl::AlignmentOf(const Catalog::Array& array) const {
  return options_.align ? std::max(BitWidth(array.layout->dtype()) / 8, 1) : 1;
}

absl::StatusOr<Tensor> Archive::Impl::Load(const Entry& entry, size_t variant, Use use) const {
  TFMT_RETURN_IF_ERROR(CheckKnown(entry));
  if (loader_) return loader_(&entry - catalog_.entries.data(), variant);
  if (!entry.attributes().pieces.empty()) {
    const auto gather = [&]() -> absl::StatusOr<Tensor> {
      TFMT_ASSIGN_OR_RETURN(const Tensor whole, GatherPieces(payloads_, entry, {}));
      return WithAttributes(entry.attributes(), {whole});
    };
    if (!options_.writable) return gather();
    return payloads_.copies().Get(KeyOfPieces(entry), true, gather);
  }
  absl::InlinedVector<Storage, 3> buffers;
  for (const Catalog::Array* array : ArraysOf(entry, variant)) {
    TFMT_ASSIGN_OR_RETURN(
        buffers.emplace_back(),
        payloads_.Read(array->payload, use, use == Use::kLend ? AlignmentOf(*array) : 1));
  }
  return Assemble(entry, variant, buffers);
}

absl::StatusOr<Tensor> Archive::Impl::LoadSlice(const Entry& entry, size_t variant,
                                                absl::Span<const AxisSlice> slices) const {
  TFMT_RETURN_IF_ERROR(CheckKnown(entry));
  if (!entry.attributes().pieces.empty()) {
    if (const std::optional<Tensor> whole = payloads_.copies().Find(KeyOfPieces(entry))) {
      TFMT_ASSIGN_OR_RETURN(const Tensor view, SliceAxes(*whole, slices));
      return Copy(view);
    }
    TFMT_ASSIGN_OR_RETURN(const Tensor part, GatherPieces(payloads_, entry, slices));
    return WithAttributes(entry.attributes(), {part});
  }
  const auto arrays = ArraysOf(entry, variant);
  const bool lies = payloads_.LiesAligned(arrays[0]->payload, AlignmentOf(*arrays[0]));
  absl::InlinedVector<PayloadReader::Room, 3> rooms;
  absl::InlinedVector<Storage, 3> buffers;
  for (const Catalog::Array* array : arrays) {
    TFMT_ASSIGN_OR_RETURN(rooms.emplace_back(),
                          payloads_.Reserve(array->payload, lies ? Use::kLend : Use::kPeek));
    buffers.push_back(rooms.back().bytes);
  }
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, Assemble(entry, variant, buffers));
  TFMT_ASSIGN_OR_RETURN(tensor, SliceAxes(tensor, slices));
  const auto parts = PartsOf(tensor);
  for (size_t i = 0; i < parts.size(); ++i) {
    TFMT_RETURN_IF_ERROR(payloads_.Fill(arrays[i]->payload, rooms[i], *parts[i]));
  }
  if (lies) return tensor;
  absl::StatusOr<Tensor> copy;
  TFMT_RETURN_IF_ERROR(
      payloads_.Guarded(entry, [&] { return (copy = Compacted(tensor)).status(); }));
  return copy;
}

absl::StatusOr<LoadedTensor> Archive::Impl::Get(const Entry& entry, const Layout& wanted,
                                                Copying copying) const {
  TFMT_RETURN_IF_ERROR(CheckKnown(entry));
  const size_t variant = Choose(entry, &wanted);
  const Catalog::Array& array = entry.variants[variant];
  const bool fits = CanShare(*array.layout, wanted);
  const bool in_pieces = !entry.attributes().pieces.empty();
  const bool misaligned = !in_pieces && payloads_.LiesAligned(array.payload, 1) &&
                          !payloads_.LiesAligned(array.payload, AlignmentOf(array));
  const auto refuse = [&] {
    std::string stored;
    for (const Catalog::Array& each : entry.variants) {
      stored += Cat(stored.empty() ? "" : " and ", each.layout->ToString());
    }
    return absl::FailedPreconditionError(Cat("it is stored ",
                                             in_pieces            ? "in pieces of "
                                             : fits && misaligned ? "misaligned as "
                                                                  : "as ",
                                             stored, ", so ", wanted.ToString(), " needs a copy"));
  };
  const bool strict = copying == Copying::kNever;
  if (strict && (in_pieces || misaligned || !fits)) return refuse();
  TFMT_ASSIGN_OR_RETURN(const Tensor stored, Load(entry, variant, fits ? Use::kLend : Use::kPeek));
  if (std::optional<Tensor> shared = fits ? ShareAs(stored, wanted) : std::nullopt) {
    return LoadedTensor{*std::move(shared), in_pieces || misaligned};
  }
  if (strict) return refuse();
  absl::StatusOr<Tensor> copy;
  TFMT_RETURN_IF_ERROR(payloads_.Guarded(entry, [&] {
    TFMT_RETURN_IF_ERROR(CheckLosses(stored, wanted, options_.allow));
    return (copy = CopyAs(stored, wanted)).status();
  }));
  return LoadedTensor{*std::move(copy), true};
}

absl::Status Archive::Impl::Verify(const Entry& entry) const {
  for (const size_t payload : entry.AllPayloads()) TFMT_RETURN_IF_ERROR(payloads_.Verify(payload));
  return absl::OkStatus();
}

absl::Status Archive::Impl::Advise(std::string_view name, Source::Advice advice) const {
  return With(name, [&](const Entry& entry) {
    for (const size_t number : entry.AllPayloads()) {
      const Catalog::Payload& payload = catalog_.payloads[number];
      if (payload.decode || loader_) continue;
      for (const auto& [offset, size] : catalog_.RangesOf(entry, number))
        catalog_.sources[payload.source]->Advise(offset, size, advice);
    }
    return absl::OkStatus();
  });
}

}  // namespace tfmt
