#include "tfmt/archive.h"

#include <algorithm>
#include <unordered_map>

#include "compute/compile.h"
#include "compute/reorder.h"
#include "core/host.h"
#include "core/status.h"
#include "core/swizzle.h"
#include "io/archive/file_type.h"
#include "io/archive/payload_reader.h"
#include "io/pieces.h"

namespace tfmt {

class Archive::Impl {
 public:
  using Entry = Catalog::Entry;

  static absl::StatusOr<Archive> Open(const std::shared_ptr<const Source>& file,
                                      const std::string& path, const OpenOptions& options) {
    const std::string label = path.empty() ? "the file in memory" : Quoted(path);
    TFMT_ASSIGN_OR_RETURN(Catalog catalog, Within(label, ReadCatalog(file, path)));
    auto impl = std::make_shared<Impl>(label, std::move(catalog), options);
    TFMT_RETURN_IF_ERROR(impl->CheckEntries());
    return Archive(std::move(impl));
  }

  Impl(std::string label, Catalog catalog, const OpenOptions& options)
      : label_(std::move(label)),
        catalog_(std::move(catalog)),
        options_(options),
        payloads_(catalog_, options.checksums != Checksums::kNever) {}

  const Catalog& catalog() const { return catalog_; }
  const PayloadReader& payloads() const { return payloads_; }
  bool Contains(std::string_view name) const { return by_name_.contains(name); }

  // Returns `use(entry)`, with the file and the tensor put before any error.
  template <typename Use>
  auto With(std::string_view name, Use use) const -> decltype(use(Entry())) {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) {
      constexpr size_t kMostToCompare = 10'000;
      const bool few = catalog_.names.size() <= kMostToCompare;
      return absl::NotFoundError(Cat(label_, " has no tensor ", Quoted(name),
                                     few ? Suggestion(name, catalog_.names) : ""));
    }
    auto result = use(*found->second);
    if (result.ok()) return result;
    return Within(Cat(label_, ": tensor ", Quoted(name)), std::move(result));
  }

  // A variant as it lies. With `slices`, only their part of it is read.
  absl::StatusOr<Tensor> Load(const Entry& entry, size_t variant,
                              absl::Span<const AxisSlice> slices = {}) const {
    if (!entry.attributes().pieces.empty()) return GatherPieces(payloads_, entry, slices);
    absl::InlinedVector<size_t, 3> numbers = {entry.variants[variant].payload};
    for (const Catalog::Array& array : entry.attributes().parameters)
      numbers.push_back(array.payload);
    absl::InlinedVector<Storage, 3> buffers;
    for (const size_t number : numbers) {
      TFMT_ASSIGN_OR_RETURN(buffers.emplace_back(),
                            slices.empty() ? payloads_.Read(number) : payloads_.Reserve(number));
    }
    TFMT_ASSIGN_OR_RETURN(Tensor tensor, Assemble(entry, variant, buffers));
    if (slices.empty()) return tensor;
    for (int axis = 0; axis < std::ssize(slices); ++axis) {
      const AxisSlice& slice = slices[axis];
      TFMT_ASSIGN_OR_RETURN(tensor, Slice(tensor, axis, slice.start, slice.stop, slice.step));
    }
    const auto parts = PartsOf(tensor);
    for (size_t i = 0; i < parts.size(); ++i)
      TFMT_RETURN_IF_ERROR(payloads_.Fill(numbers[i], *parts[i]));
    return tensor;
  }

  // The variant to read for `wanted`: one with its addresses, else the first that needs no plug-in.
  static size_t Choose(const Entry& entry, const Layout* wanted) {
    const auto rank = [&](const Catalog::Array& variant) {
      if (wanted != nullptr && CanShare(*variant.layout, *wanted)) return 0;
      const Swizzle* swizzle = variant.layout->map().swizzle;
      return swizzle == nullptr || swizzle->CheckUsable().ok() ? 1 : 2;
    };
    const auto better = [&](const auto& a, const auto& b) { return rank(a) < rank(b); };
    return std::min_element(entry.variants.begin(), entry.variants.end(), better) -
           entry.variants.begin();
  }

  bool IsAligned(const Tensor& tensor) const {
    const int bytes = std::max(BitWidth(tensor.dtype()) / 8, 1);
    return !options_.align || reinterpret_cast<uintptr_t>(tensor.data()) % bytes == 0;
  }

  absl::StatusOr<Tensor> Aligned(const Tensor& tensor) const {
    return IsAligned(tensor) ? tensor : Copy(tensor);
  }

  absl::StatusOr<LoadedTensor> Get(const Entry& entry, const Layout& wanted,
                                   Copying copying) const {
    const size_t variant = Choose(entry, &wanted);
    const auto refuse = [&](std::string_view how) {
      std::string stored;
      for (const Catalog::Array& each : entry.variants) {
        stored += Cat(stored.empty() ? "" : " and ", each.layout->ToString());
      }
      return absl::FailedPreconditionError(
          Cat("it is stored ", how, stored, ", so ", wanted.ToString(), " needs a copy"));
    };
    const bool strict = copying == Copying::kNever;
    const bool in_pieces = !entry.attributes().pieces.empty();
    if (strict && in_pieces) return refuse("in pieces of ");
    if (strict && !CanShare(*entry.variants[variant].layout, wanted)) return refuse("as ");
    TFMT_ASSIGN_OR_RETURN(const Tensor stored, Load(entry, variant));
    if (std::optional<Tensor> shared = IsAligned(stored) ? ShareAs(stored, wanted) : std::nullopt) {
      return LoadedTensor{*std::move(shared), in_pieces};
    }
    if (strict) return refuse(IsAligned(stored) ? "as " : "misaligned as ");
    TFMT_ASSIGN_OR_RETURN(Tensor copy, CopyAs(stored, wanted));
    return LoadedTensor{std::move(copy), true};
  }

  absl::Status Verify(const Entry& entry) const {
    for (const size_t payload : entry.AllPayloads())
      TFMT_RETURN_IF_ERROR(payloads_.Verify(payload));
    return absl::OkStatus();
  }

  absl::Status Advise(std::string_view name, Source::Advice advice) const {
    return With(name, [&](const Entry& entry) {
      for (const size_t number : entry.AllPayloads()) {
        const Catalog::Payload& payload = catalog_.payloads[number];
        if (!payload.decode)
          catalog_.sources[payload.source]->Advise(payload.offset, payload.size, advice);
      }
      return absl::OkStatus();
    });
  }

 private:
  absl::Status CheckEntries() {
    by_name_.reserve(catalog_.names.size());
    for (size_t i = 0; i < catalog_.names.size(); ++i) {
      const std::string& name = catalog_.names[i];
      if (!by_name_.emplace(name, &catalog_.entries[i]).second) {
        return Damaged(label_, ": two tensors are called ", Quoted(name));
      }
      TFMT_RETURN_IF_ERROR(With(name, [&](const Entry& entry) {
        absl::Status status = CheckEntry(catalog_, entry);
        return status.ok() && options_.checksums == Checksums::kAtOpen ? Verify(entry) : status;
      }));
    }
    return absl::OkStatus();
  }

  std::string label_;
  Catalog catalog_;
  OpenOptions options_;
  PayloadReader payloads_;
  std::unordered_map<std::string_view, const Entry*> by_name_;
};

absl::StatusOr<Archive> Archive::Open(const std::string& path, const OpenOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const std::shared_ptr<const Source> file,
                        Source::Open({{path}}, {options.map, options.writable}));
  return Impl::Open(file, path, options);
}

absl::StatusOr<Archive> Archive::FromBytes(const Storage& bytes, const OpenOptions& options) {
  TFMT_RETURN_IF_ERROR(CheckHost(bytes));
  if (bytes.size_bytes < 0 || (bytes.data == nullptr && bytes.size_bytes > 0)) {
    return Invalid("a file cannot have ", bytes.size_bytes, " bytes at this address");
  }
  return Impl::Open(Source::InMemory(bytes), "", options);
}

FileType Archive::type() const { return impl_->catalog().type; }
const Metadata& Archive::metadata() const { return impl_->catalog().metadata; }
const std::vector<std::string>& Archive::names() const { return impl_->catalog().names; }
bool Archive::Contains(std::string_view name) const { return impl_->Contains(name); }

absl::StatusOr<StoredTensor> Archive::Describe(std::string_view name) const {
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::StatusOr<StoredTensor> {
    const auto describe = [&](const Catalog::Array& array) {
      const Catalog::Payload& payload = impl_->catalog().payloads[array.payload];
      return StoredVariant{*array.layout, payload.offset, payload.size};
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
      stored.total_bytes += impl_->catalog().payloads[payload].size;
    if (more.sequences) stored.kind = StoredTensor::Kind::kSequences;
    if (more.set) stored.kind = StoredTensor::Kind::kSet;
    return stored;
  });
}

absl::StatusOr<Tensor> Archive::Get(std::string_view name) const { return GetSlice(name, {}); }

absl::StatusOr<Tensor> Archive::GetSlice(std::string_view name,
                                         absl::Span<const AxisSlice> slices) const {
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::StatusOr<Tensor> {
    TFMT_ASSIGN_OR_RETURN(const Tensor tensor,
                          impl_->Load(entry, Impl::Choose(entry, nullptr), slices));
    return impl_->Aligned(tensor);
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
    const auto* named =
        std::find_if(entry.variants.begin(), entry.variants.end() - 1,
                     [&](const auto& variant) { return variant.layout->format() == wanted; });
    TFMT_ASSIGN_OR_RETURN(const Layout layout, LayoutIn(*named->layout, wanted, dtype));
    return impl_->Get(entry, layout, copying);
  });
}

absl::Status Archive::ReadInto(std::string_view name, const Tensor& destination) const {
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(const Tensor stored,
                          impl_->Load(entry, Impl::Choose(entry, &destination.layout())));
    return Reorder(stored, destination);
  });
}

absl::StatusOr<SequenceBatch> Archive::GetSequences(std::string_view name) const {
  TFMT_ASSIGN_OR_RETURN(const Tensor data, Get(name));
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::StatusOr<SequenceBatch> {
    const std::optional<Catalog::Sequences>& stored = entry.attributes().sequences;
    if (!stored) return Invalid("it is no batch of sequences");
    return SequenceBatch{data, stored->order, stored->lengths, stored->beams,
                         stored->padding_value};
  });
}

absl::StatusOr<std::pair<TensorSet, Storage>> Archive::GetSet(std::string_view name) const {
  return impl_->With(
      name, [&](const Impl::Entry& entry) -> absl::StatusOr<std::pair<TensorSet, Storage>> {
        if (!entry.attributes().set) return Invalid("it is no set of tensors");
        TFMT_ASSIGN_OR_RETURN(const Storage bytes,
                              impl_->payloads().Read(entry.variants[0].payload));
        return std::pair(*entry.attributes().set, bytes);
      });
}

absl::StatusOr<Storage> Archive::GetOpaque(std::string_view name, std::string_view key) const {
  return impl_->With(name, [&](const Impl::Entry& entry) -> absl::StatusOr<Storage> {
    for (const auto& [stored_key, payload] : entry.attributes().opaque) {
      if (stored_key == key) return impl_->payloads().Read(payload);
    }
    return absl::NotFoundError(Cat("it has no opaque form for ", Quoted(key)));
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
