#include "io/catalog.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "encoding/placement.h"
#include "io/file_limits.h"
#include "io/pieces.h"
#include "ops/sequence.h"

namespace tfmt {
namespace {

absl::Status CheckArray(const Catalog& catalog, const Catalog::Array& array) {
  const Layout& layout = *array.layout;
  const int64_t size = catalog.payloads[array.payload].size;
  // Strides of 0 would let a small file pose as a huge tensor.
  const PlanePlacement* planes = layout.map().placement.get();
  const bool repeats =
      planes != nullptr
          ? layout.element_count() > planes->matrices * planes->size.rows * planes->size.columns
          : CeilBytes(layout.padded_element_count(), BitWidth(layout.dtype())) > size;
  if (layout.byte_range().first < 0 || layout.byte_range().second > size || repeats) {
    return Damaged(layout.ToString(), " does not fit its payload of ", size, " bytes");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tensor> WithAttributes(const Catalog::Attributes& attributes,
                                      absl::Span<const Tensor> parts) {
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, parts[0].WithAxisNames(attributes.axis_names));
  if (attributes.compute_dtype) tensor = tensor.WithComputeDType(*attributes.compute_dtype);
  if (parts.size() == 1) return tensor;
  Quantization quantization = {parts[1], {}, attributes.groups};
  if (parts.size() > 2) quantization.zero_points = parts[2];
  return tensor.WithQuantization(quantization);
}

const Catalog::Attributes& Catalog::Entry::attributes() const {
  static const auto& none = *new Attributes;
  return optional_attributes != nullptr ? *optional_attributes : none;
}

Catalog::Attributes& Catalog::Entry::EditAttributes() {
  if (optional_attributes == nullptr) optional_attributes = std::make_shared<Attributes>();
  return *optional_attributes;
}

std::vector<size_t> Catalog::Entry::AllPayloads() const {
  std::vector<size_t> all;
  for (const Array& array : variants) all.push_back(array.payload);
  for (const Array& array : attributes().parameters) all.push_back(array.payload);
  for (const auto& [key, payload] : attributes().opaque) all.push_back(payload);
  for (const Piece& piece : attributes().pieces) all.push_back(piece.array.payload);
  return all;
}

void Catalog::Entry::ShiftPayloads(size_t count) {
  for (Array& array : variants) array.payload += count;
  if (optional_attributes == nullptr) return;
  for (Array& array : optional_attributes->parameters) array.payload += count;
  for (auto& [key, payload] : optional_attributes->opaque) payload += count;
  for (Piece& piece : optional_attributes->pieces) piece.array.payload += count;
}

absl::Status Catalog::Entry::AddPieces(const Entry& other) {
  const std::vector<Piece>& more = other.attributes().pieces;
  const Layout& own = *variants[0].layout;
  if (own.dtype() != other.variants[0].layout->dtype() ||
      own.shape() != other.variants[0].layout->shape()) {
    return Invalid("it has pieces of both ", variants[0].layout->ToString(), " and ",
                   other.variants[0].layout->ToString());
  }
  // One writer may have all of a tensor, and the others empty pieces of it.
  const auto holds_nothing = [](const std::vector<Piece>& pieces) {
    return !pieces.empty() && std::all_of(pieces.begin(), pieces.end(), [](const Piece& piece) {
      return piece.array.layout->element_count() == 0;
    });
  };
  if (holds_nothing(more)) return absl::OkStatus();
  if (holds_nothing(attributes().pieces)) {
    *this = other;
    return absl::OkStatus();
  }
  if (attributes().pieces.empty() || more.empty())
    return Invalid("it was written twice, and not as pieces");
  std::vector<Piece>& pieces = EditAttributes().pieces;
  TFMT_RETURN_IF_ERROR(CheckLimit(pieces.size() + more.size(), kMaxPieces, "pieces"));
  pieces.insert(pieces.end(), more.begin(), more.end());
  return absl::OkStatus();
}

void Catalog::Add(std::string name, std::shared_ptr<const Layout> layout, Payload payload,
                  const std::optional<UnknownArray>& unknown) {
  names.push_back(std::move(name));
  entries.push_back({{{std::move(layout), payloads.size()}}});
  payloads.push_back(std::move(payload));
  if (unknown) entries.back().EditAttributes().unknown = unknown;
}

std::vector<std::pair<int64_t, int64_t>> Catalog::RangesOf(const Entry& entry,
                                                           size_t payload) const {
  const Payload& own = payloads[payload];
  const Layout& layout = *entry.variants[0].layout;
  if (original_arrays == nullptr || !layout.is_encoded()) return {{own.offset, own.size}};
  const PlanePlacement& placement = *layout.map().placement;
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (int plane = 0; plane < std::ssize(placement.planes); ++plane)
    ranges.emplace_back(own.offset + placement.planes[plane].offset, placement.PlaneBytes(plane));
  return ranges;
}

int64_t Catalog::BytesOf(const Entry& entry, size_t payload) const {
  int64_t bytes = 0;
  for (const auto& [offset, size] : RangesOf(entry, payload)) bytes += size;
  return bytes;
}

absl::StatusOr<Tensor> Assemble(const Catalog::Entry& entry, size_t variant,
                                absl::Span<const Storage> buffers) {
  if (entry.optional_attributes == nullptr) {
    return Tensor::Wrap(*entry.variants[variant].layout, buffers[0]);
  }
  std::vector<Tensor> parts;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Catalog::Array& array =
        i == 0 ? entry.variants[variant] : entry.attributes().parameters[i - 1];
    TFMT_ASSIGN_OR_RETURN(Tensor part, Tensor::Wrap(*array.layout, buffers[i]));
    parts.push_back(std::move(part));
  }
  return WithAttributes(entry.attributes(), parts);
}

absl::StatusOr<Tensor> BytesAsTensor(const Storage& bytes) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kU8, {bytes.size_bytes}));
  return Tensor::Wrap(layout, bytes);
}

absl::StatusOr<Tensor> Outline(const Layout& layout) {
  static constexpr uint64_t kElement = 0;
  TFMT_ASSIGN_OR_RETURN(const Layout still,
                        Layout::Create(layout.dtype(), layout.shape(), {}, Dims(layout.rank())));
  return Tensor::Wrap(still, Storage::BorrowReadOnly(&kElement, sizeof kElement));
}

absl::Status CheckEntry(const Catalog& catalog, const Catalog::Entry& entry) {
  if (entry.variants.empty()) return Damaged("it has no values");
  const Layout& first = *entry.variants[0].layout;
  const std::vector<Catalog::Piece>& pieces = entry.attributes().pieces;
  if (!pieces.empty()) {
    if (entry.variants.size() > 1 || !entry.attributes().parameters.empty() ||
        entry.attributes().set) {
      return Damaged("it has pieces, and also variants, scales or members");
    }
    for (const Catalog::Piece& piece : pieces) {
      if (first.is_encoded() || piece.array.layout->is_encoded())
        return Damaged("it has pieces, and an encoding");
      TFMT_RETURN_IF_ERROR(CheckArray(catalog, piece.array));
    }
    TFMT_RETURN_IF_ERROR(CheckPieces(first, pieces));
  }
  for (const Catalog::Array& variant : entry.variants) {
    if (pieces.empty()) TFMT_RETURN_IF_ERROR(CheckArray(catalog, variant));
    if (variant.layout->dtype() != first.dtype() || variant.layout->shape() != first.shape()) {
      return Invalid("its variants ", first.ToString(), " and ", variant.layout->ToString(),
                     " differ in dtype or shape");
    }
  }
  if (entry.optional_attributes == nullptr) return absl::OkStatus();
  const Catalog::Attributes& attributes = entry.attributes();
  if (attributes.unknown) {
    if (entry.AllPayloads().size() > 1 || attributes.set || attributes.sequences ||
        first.dtype() != DType::kU8 ||
        first.element_count() != catalog.payloads[entry.variants[0].payload].size) {
      return Damaged("its dtype is unknown, and it is not stored as plain bytes");
    }
    return CheckUnknown(*attributes.unknown);
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor values, Outline(first));
  std::vector<Tensor> parts = {values};
  for (const Catalog::Array& parameter : attributes.parameters) {
    TFMT_RETURN_IF_ERROR(CheckArray(catalog, parameter));
    TFMT_ASSIGN_OR_RETURN(Tensor part, Outline(*parameter.layout));
    parts.push_back(std::move(part));
  }
  TFMT_RETURN_IF_ERROR(WithAttributes(attributes, parts).status());
  if (attributes.set &&
      attributes.set->size_bytes() > catalog.payloads[entry.variants[0].payload].size) {
    return Damaged("its set does not fit its payload");
  }
  if (const auto& s = attributes.sequences)
    return CheckSequences({values, s->order, s->lengths, s->beams});
  return absl::OkStatus();
}

absl::Status CheckUnknown(const UnknownArray& array) {
  return Layout::Create(DType::kU8, array.shape).status();
}

absl::Status CheckName(std::string_view name) {
  TFMT_RETURN_IF_ERROR(CheckNameLength(name.size()));
  return IsUtf8(name) ? absl::OkStatus() : Invalid("the name ", Quoted(name), " is not UTF-8");
}

absl::Status CheckMetadata(const Metadata& metadata) {
  for (const auto& [key, value] : metadata) {
    TFMT_RETURN_IF_ERROR(Within("metadata", CheckName(key)));
    if (!IsUtf8(value)) return Invalid("the metadata value of ", Quoted(key), " is not UTF-8");
  }
  return absl::OkStatus();
}

absl::Status PickleIsRefused(std::string_view what) {
  return Invalid(
      what, ", which can run code and so is never loaded; for a checkpoint that you trust, ",
      "run these two lines of Python: `import torch, tfmt.torch` and ",
      "`tfmt.torch.save_file(torch.load(PATH, 'cpu', weights_only=True), 'model.safetensors')`");
}

absl::Status CheckFileSize(uint64_t actual, uint64_t expected) {
  if (actual == expected) return absl::OkStatus();
  return Damaged("the file ", actual < expected ? "is cut off" : "has bytes after its end",
                 ": it has ", actual, " bytes, and its header says ", expected);
}

}  // namespace tfmt
