// Reading some rows of a tensor, in little memory and from little of its file.

#include <algorithm>

#include "base/arithmetic.h"
#include "encoding/placement.h"
#include "io/archive/archive_impl.h"
#include "io/values/blocks.h"

namespace tfmt {
namespace {

absl::StatusOr<Tensor> SliceRows(const Tensor& tensor, Rows rows) {
  TFMT_ASSIGN_OR_RETURN(const Tensor part, Slice(tensor, 0, rows.first, rows.first + rows.count));
  return AtItsFirstByte(part);
}

// The layout of some rows within the payload of the whole array.
absl::StatusOr<Layout> LayoutOfRows(const Layout& whole, Rows rows) {
  static constexpr uint64_t kNeverRead = 0;
  TFMT_ASSIGN_OR_RETURN(
      const Tensor all,
      Tensor::Wrap(whole, Storage::BorrowReadOnly(&kNeverRead, whole.byte_range().second)));
  TFMT_ASSIGN_OR_RETURN(const Tensor some, Slice(all, 0, rows.first, rows.first + rows.count));
  return some.layout();
}

// Whether the rows of `part` have few bytes of other rows between them.
bool LieTogether(const Layout& part, const Layout& whole) {
  const auto [low, high] = part.byte_range();
  return part.map().swizzle == nullptr && (!part.is_encoded() || IsWholeTensor(part.map())) &&
         high - low <= (CeilDiv(whole.size_bytes(), whole.shape()[0]) + 1) * part.shape()[0];
}

// The same elements, in a buffer that starts `bytes` later.
absl::StatusOr<Layout> MovedDown(const Layout& layout, int64_t bytes) {
  IndexMap map = layout.map();
  if (layout.is_encoded()) {
    map.placement = std::make_shared<PlanePlacement>(map.placement->Shifted(-bytes));
  } else {
    map.offset -= bytes * 8 / BitWidth(layout.dtype());
  }
  return Layout::FromMap(layout.dtype(), map, {}, layout.is_encoded());
}

}  // namespace

bool ArchiveInternals::CanPeekRows(const Archive& archive, std::string_view name, int64_t unit) {
  const Archive::Impl& impl = *archive.impl_;
  const Catalog::Entry& entry = EntryOf(archive, name);
  const Catalog::Array& array = entry.variants[Archive::Impl::Choose(entry, nullptr)];
  const absl::StatusOr<Layout> part = LayoutOfRows(*array.layout, {0, unit});
  if (!part.ok() || !entry.attributes().pieces.empty()) return false;
  if (impl.loader_) return impl.loader_is_free_;
  if (impl.catalog_.payloads[array.payload].decode_rows) return true;
  if (impl.payloads_.LiesAligned(array.payload, 1)) return true;
  return !impl.catalog_.payloads[array.payload].decode && !IsWritable(archive) &&
         entry.attributes().parameters.empty() && LieTogether(*part, *array.layout) &&
         (array.layout->is_encoded() || array.layout->is_plain());
}

absl::StatusOr<Tensor> ArchiveInternals::PeekRows(const Archive& archive, std::string_view name,
                                                  Rows rows) {
  const Archive::Impl& impl = *archive.impl_;
  const PayloadReader& payloads = impl.payloads_;
  return impl.With(name, [&](const Catalog::Entry& entry) -> absl::StatusOr<Tensor> {
    const size_t variant = Archive::Impl::Choose(entry, nullptr);
    if (impl.loader_) {
      TFMT_ASSIGN_OR_RETURN(const Tensor whole,
                            impl.Load(entry, variant, PayloadReader::Use::kPeek));
      return SliceRows(whole, rows);
    }
    const Catalog::Array& array = entry.variants[variant];
    if (const auto& decode_rows = impl.catalog_.payloads[array.payload].decode_rows)
      return decode_rows(rows.first, rows.count);
    TFMT_ASSIGN_OR_RETURN(const Layout part, LayoutOfRows(*array.layout, rows));
    const auto range =
        payloads.RangeAround(array.payload, part.byte_range().first, part.byte_range().second);
    if (!payloads.LiesAligned(array.payload, 1)) {
      TFMT_ASSIGN_OR_RETURN(const Storage bytes, Storage::Allocate(range.second - range.first));
      TFMT_RETURN_IF_ERROR(payloads.FillRange(array.payload, range, bytes.data));
      TFMT_ASSIGN_OR_RETURN(const Layout moved, MovedDown(part, range.first));
      return Tensor::Wrap(moved, bytes);
    }
    TFMT_ASSIGN_OR_RETURN(const auto room,
                          payloads.Reserve(array.payload, PayloadReader::Use::kPeek));
    if (!room.filled)
      TFMT_RETURN_IF_ERROR(payloads.FillRange(array.payload, range, room.bytes.data + range.first));
    std::vector<Storage> buffers = {room.bytes};
    for (const Catalog::Array& parameters : entry.attributes().parameters) {
      TFMT_ASSIGN_OR_RETURN(buffers.emplace_back(),
                            payloads.Read(parameters.payload, PayloadReader::Use::kPeek));
    }
    TFMT_ASSIGN_OR_RETURN(const Tensor whole, Assemble(entry, variant, buffers));
    return SliceRows(whole, rows);
  });
}

InputRanges ArchiveInternals::ReadsOf(const Archive& archive, std::string_view name,
                                      std::optional<Rows> rows) {
  const Archive::Impl& impl = *archive.impl_;
  const Catalog& catalog = impl.catalog_;
  const Catalog::Entry& entry = EntryOf(archive, name);
  InputRanges reads;
  if (impl.loader_) return reads;
  const Catalog::Array& array = entry.variants[Archive::Impl::Choose(entry, nullptr)];
  if (rows && !catalog.payloads[array.payload].decode) {
    const Layout part = *LayoutOfRows(*array.layout, *rows);
    const Catalog::Payload& payload = catalog.payloads[array.payload];
    const auto add = [&](int64_t low, int64_t high) {
      const auto [first, end] = impl.payloads_.RangeAround(array.payload, low, high);
      reads.push_back({catalog.sources[payload.source].get(), payload.offset + first, end - first});
    };
    if (part.is_encoded() && IsWholeTensor(part.map())) {
      const PlanePlacement& own = *part.map().placement;
      for (int i = 0; i < std::ssize(own.planes); ++i)
        add(own.planes[i].offset, own.planes[i].offset + own.PlaneBytes(i));
    } else if (LieTogether(part, *array.layout)) {
      add(part.byte_range().first, part.byte_range().second);
    }
    // Rows that lie all over the tensor are counted with the last of them.
    if (!reads.empty() || rows->first + rows->count < array.layout->shape()[0]) return reads;
  }
  for (const size_t number : entry.AllPayloads()) {
    const Catalog::Payload& payload = catalog.payloads[number];
    const auto is_other_variant = [&](const Catalog::Array& other) {
      return other.payload == number && number != array.payload;
    };
    if (payload.decode || payload.size == 0 ||
        std::ranges::any_of(entry.variants, is_other_variant))
      continue;
    for (const auto& [offset, size] : catalog.RangesOf(entry, number))
      reads.push_back({catalog.sources[payload.source].get(), offset, size});
  }
  return reads;
}

}  // namespace tfmt
