#include "io/archive/payload_reader.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/run/threads.h"
#include "encoding/placement.h"
#include "io/system/checksum.h"
#include "layout/axis_map.h"
#include "layout/map_edit.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

// Marks the chunks that hold elements of `map`, by halving it until each part lies in chunks that
// are known to be needed.
void MarkChunks(const IndexMap& map, int bits, int64_t chunk_bytes, std::vector<bool>& needed) {
  const auto [low, high] = OffsetRange(map, map.shape);
  const auto first = needed.begin() + FloorBytes(low, bits) / chunk_bytes;
  const auto last = needed.begin() + (CeilBytes(high, bits) - 1) / chunk_bytes;
  int widest = -1;
  int64_t reach = 0;
  for (int axis = 0; axis < map.rank(); ++axis) {
    const AxisMap simplest = AxisMap::Of(map, axis, map.shape[axis]);
    const int64_t own = 1 + std::abs(simplest.At(map.shape[axis] - 1) - simplest.At(0));
    if (map.shape[axis] > 1 && own > reach) std::tie(widest, reach) = std::pair(axis, own);
  }
  if (first == last || widest < 0) std::fill(first, last + 1, true);
  if (std::find(first, last + 1, false) == last + 1) return;
  const int64_t half = map.shape[widest] / 2;
  for (const auto& [start, count] :
       {std::pair(int64_t{0}, half), {half, map.shape[widest] - half}}) {
    IndexMap part = map;
    SliceAxis(part, widest, start, count, 1);
    MarkChunks(part, bits, chunk_bytes, needed);
  }
}

absl::Status ForEachInParallel(int64_t count, int64_t bytes,
                               absl::FunctionRef<absl::Status(int64_t)> work) {
  std::vector<absl::Status> results(count);
  ParallelRanges(count, bytes, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) results[i] = work(i);
  });
  absl::Status first;
  for (const absl::Status& status : results) first.Update(status);
  return first;
}

// "offset 64", or "offset 64 of the shard 'NAME'" if there are shards.
std::string PlaceText(const std::vector<Source::File>& shards, int64_t offset) {
  for (const Source::File& shard : shards) {
    if (offset < shard.size) return Cat("offset ", offset, " of the shard ", Quoted(shard.path));
    offset -= shard.size;
  }
  return Cat("offset ", offset);
}

}  // namespace

int64_t PayloadReader::ChunkBytes() const {
  return catalog_.chunk_bytes > 0 ? catalog_.chunk_bytes : int64_t{256} << 10;
}

absl::Status PayloadReader::Guarded(const Catalog::Payload& payload,
                                    absl::FunctionRef<absl::Status()> read) const {
  const MappingGuard guard;
  absl::Status status = read();
  if (payload.decode) {
    // Its bytes may come from any of the files. An empty range asks only about missing pages.
    for (const auto& source : catalog_.sources) TFMT_RETURN_IF_ERROR(source->CheckWhole(0, 0));
  } else {
    TFMT_RETURN_IF_ERROR(
        catalog_.sources[payload.source]->CheckWhole(payload.offset, payload.size));
  }
  return status;
}

absl::Status PayloadReader::Guarded(const Catalog::Entry& entry,
                                    absl::FunctionRef<absl::Status()> read) const {
  const MappingGuard guard;
  absl::Status status = read();
  for (const size_t number : entry.AllPayloads()) {
    const Catalog::Payload& payload = catalog_.payloads[number];
    if (payload.source < catalog_.sources.size() && !payload.decode)
      TFMT_RETURN_IF_ERROR(
          catalog_.sources[payload.source]->CheckWhole(payload.offset, payload.size));
  }
  return status;
}

int64_t PayloadReader::LongestRun(const Catalog::Payload& payload) const {
  constexpr int64_t kRequestBytes = 8 << 20;
  return catalog_.sources[payload.source]->remote() ? CeilDiv(kRequestBytes, ChunkBytes()) : 1;
}

absl::Status PayloadReader::FillRun(const Catalog::Payload& payload, int64_t first, int64_t count,
                                    std::byte* place, bool again) const {
  const Source& source = *catalog_.sources[payload.source];
  const int64_t start = first * ChunkBytes();
  const int64_t size = std::min(count * ChunkBytes(), payload.size - start);
  TFMT_RETURN_IF_ERROR(source.Fill(payload.offset + start, size, place));
  if (catalog_.chunk_bytes == 0 || !(verify_ || again)) return absl::OkStatus();
  for (int64_t at = 0; at < size; at += ChunkBytes()) {
    const size_t number = payload.first_checksum + (start + at) / ChunkBytes();
    if (verified_[number] && !again) continue;
    const int64_t length = std::min(ChunkBytes(), size - at);
    if (length == ChunkBytes()) source.Populate(place + at, length);
    const bool whole = Checksum(place + at, length) == catalog_.checksums[number];
    // Bytes that are read again are checked again.
    verified_[number] = whole && source.mapped();
    if (whole) continue;
    return Damaged("it is damaged: the checksum of the ", length, " bytes at ",
                   PlaceText(catalog_.shards, payload.offset + start + at), " does not match");
  }
  return absl::OkStatus();
}

absl::Status PayloadReader::FillChunks(size_t payload, const std::vector<int64_t>& chunks,
                                       std::byte* bytes, int64_t first) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  std::vector<std::pair<int64_t, int64_t>> runs;  // The first chunk and the count.
  const int64_t longest = LongestRun(own);
  for (const int64_t chunk : chunks) {
    if (runs.empty() || runs.back().first + runs.back().second != chunk ||
        runs.back().second == longest)
      runs.emplace_back(chunk, 0);
    ++runs.back().second;
  }
  return Guarded(own, [&] {
    return ForEachInParallel(std::ssize(runs), std::ssize(chunks) * ChunkBytes(), [&](int64_t i) {
      const auto [chunk, count] = runs[i];
      return FillRun(own, chunk, count, bytes + (chunk - first) * ChunkBytes(), false);
    });
  });
}

std::pair<int64_t, int64_t> PayloadReader::RangeAround(size_t payload, int64_t low,
                                                       int64_t high) const {
  if (!verify_ || catalog_.chunk_bytes == 0) return {low, high};
  return {low / ChunkBytes() * ChunkBytes(),
          std::min(RoundUp(high, ChunkBytes()), catalog_.payloads[payload].size)};
}

absl::Status PayloadReader::FillRange(size_t payload, std::pair<int64_t, int64_t> range,
                                      std::byte* place) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  const auto [low, high] = range;
  if (!verify_ || catalog_.chunk_bytes == 0)
    return catalog_.sources[own.source]->Fill(own.offset + low, high - low, place);
  std::vector<int64_t> chunks(CeilDiv(high - low, ChunkBytes()));
  std::iota(chunks.begin(), chunks.end(), low / ChunkBytes());
  return FillChunks(payload, chunks, place, low / ChunkBytes());
}

bool PayloadReader::LiesAligned(size_t payload, int alignment) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  const Source& source = *catalog_.sources[own.source];
  return !own.decode && source.mapped() &&
         reinterpret_cast<uintptr_t>(source.Reserve(own.offset, 0)->data) % alignment == 0;
}

const Source& PayloadReader::SourceFor(size_t payload, Use use) const {
  const Source& source = *catalog_.sources[catalog_.payloads[payload].source];
  if (use == Use::kLend) lent_[payload] = true;
  return lent_[payload] ? source : source.pristine();
}

absl::StatusOr<PayloadReader::Room> PayloadReader::Reserve(size_t payload, Use use) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  if (const std::optional<Tensor> copy = copies_.Find(payload)) return Room{copy->storage(), true};
  TFMT_ASSIGN_OR_RETURN(Storage bytes, own.decode
                                           ? Read(payload, use)
                                           : SourceFor(payload, use).Reserve(own.offset, own.size));
  return Room{std::move(bytes), own.decode != nullptr};
}

absl::StatusOr<Storage> PayloadReader::ReadFresh(size_t payload, const Source& source) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  if (own.decode) {
    absl::StatusOr<Storage> decoded;
    TFMT_RETURN_IF_ERROR(Guarded(own, [&] { return (decoded = own.decode()).status(); }));
    return decoded;
  }
  TFMT_ASSIGN_OR_RETURN(Storage bytes, source.Reserve(own.offset, own.size));
  if (!source.mapped() || (verify_ && catalog_.chunk_bytes > 0)) {
    std::vector<int64_t> all(CeilDiv(own.size, ChunkBytes()));
    std::iota(all.begin(), all.end(), 0);
    TFMT_RETURN_IF_ERROR(FillChunks(payload, all, bytes.data));
  } else {
    TFMT_RETURN_IF_ERROR(source.CheckWhole(own.offset, own.size));
  }
  return bytes;
}

absl::StatusOr<Storage> PayloadReader::Read(size_t payload, Use use, int alignment) const {
  if (const std::optional<Tensor> copy = copies_.Find(payload)) return copy->storage();
  if (LiesAligned(payload, alignment)) return ReadFresh(payload, SourceFor(payload, use));
  const auto make = [&]() -> absl::StatusOr<Tensor> {
    TFMT_ASSIGN_OR_RETURN(const Storage bytes, ReadFresh(payload, SourceFor(payload, Use::kPeek)));
    TFMT_ASSIGN_OR_RETURN(const Tensor fresh, BytesAsTensor(bytes));
    return LiesAligned(payload, 1) ? Copy(fresh) : fresh;
  };
  const bool writable = catalog_.sources[catalog_.payloads[payload].source]->access().writable;
  TFMT_ASSIGN_OR_RETURN(const Tensor copy, copies_.Get(payload, writable, make));
  return copy.storage();
}

absl::Status PayloadReader::Fill(size_t payload, const Room& room, const Tensor& view) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  const Layout& layout = view.layout();
  if (room.filled || layout.element_count() == 0) return absl::OkStatus();
  // Padding that a view owns may be read too, and a swizzle may lead anywhere.
  const bool all =
      layout.map().swizzle != nullptr ||
      (layout.owns_padding() && (layout.padded_element_count() > layout.element_count() ||
                                 (layout.is_contiguous() && !layout.is_dense())));
  std::vector<bool> needed(CeilDiv(own.size, ChunkBytes()), all);
  if (const PlanePlacement* placement = layout.map().placement.get()) {
    needed.assign(needed.size(), false);
    for (int plane = 0; plane < std::ssize(placement->planes); ++plane) {
      const int64_t start = placement->planes[plane].offset;
      std::fill(needed.begin() + start / ChunkBytes(),
                needed.begin() + CeilDiv(start + placement->PlaneBytes(plane), ChunkBytes()), true);
    }
  } else if (!all) {
    MarkChunks(layout.map(), BitWidth(layout.dtype()), ChunkBytes(), needed);
  }
  std::vector<int64_t> chunks;
  for (int64_t i = 0; i < std::ssize(needed); ++i) {
    if (needed[i]) chunks.push_back(i);
  }
  return FillChunks(payload, chunks, room.bytes.data);
}

bool PayloadReader::IsEdited(const Catalog::Entry& entry, size_t payload) const {
  const auto differ = [](const absl::StatusOr<Storage>& a, const absl::StatusOr<Storage>& b) {
    return !a.ok() || !b.ok() || TextOf(*a) != TextOf(*b);
  };
  const Source& source = *catalog_.sources[catalog_.payloads[payload].source];
  if (const std::optional<Tensor> copy = copies_.Find(payload))
    return differ(copy->storage(), ReadFresh(payload, source.pristine()));
  if (!lent_[payload] || catalog_.payloads[payload].decode) return false;
  return std::ranges::any_of(catalog_.RangesOf(entry, payload), [&](const auto& range) {
    return differ(source.Read(range.first, range.second),
                  source.pristine().Read(range.first, range.second));
  });
}

absl::Status PayloadReader::Verify(size_t payload) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  const Source& source = catalog_.sources[own.source]->pristine();
  if (own.decode) return ReadFresh(payload, source).status();
  if (catalog_.chunk_bytes == 0) return source.CheckWhole(own.offset, own.size);
  const int64_t count = LongestRun(own);
  const int64_t run_bytes = count * ChunkBytes();
  const auto check = [&](int64_t run) -> absl::Status {
    const int64_t start = run * run_bytes;
    TFMT_ASSIGN_OR_RETURN(
        const Storage room,
        source.Reserve(own.offset + start, std::min(run_bytes, own.size - start)));
    return FillRun(own, run * count, count, room.data, true);
  };
  return Guarded(own,
                 [&] { return ForEachInParallel(CeilDiv(own.size, run_bytes), own.size, check); });
}

}  // namespace tfmt
