#include "io/archive/payload_reader.h"

#include <algorithm>
#include <numeric>

#include "compute/threads.h"
#include "core/arithmetic.h"
#include "core/axis_map.h"
#include "core/map_edit.h"
#include "core/status.h"
#include "io/system/checksum.h"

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

}  // namespace

int64_t PayloadReader::ChunkBytes() const {
  return catalog_.chunk_bytes > 0 ? catalog_.chunk_bytes : int64_t{256} << 10;
}

absl::Status PayloadReader::FillChunk(const Catalog::Payload& payload, int64_t chunk,
                                      std::byte* place, bool verify) const {
  const Source& source = *catalog_.sources[payload.source];
  const int64_t offset = payload.offset + chunk * ChunkBytes();
  const int64_t length = std::min(ChunkBytes(), payload.offset + payload.size - offset);
  TFMT_RETURN_IF_ERROR(source.Fill(offset, length, place));
  if (!verify || catalog_.chunk_bytes == 0) return absl::OkStatus();
  const size_t number = payload.first_checksum + chunk;
  if (verified_[number]) return absl::OkStatus();
  if (length == ChunkBytes()) source.Populate(offset, length);
  if (Checksum(place, length) != catalog_.checksums[number]) {
    return Damaged("it is damaged: the checksum of the ", length, " bytes at offset ", offset,
                   " does not match");
  }
  // Bytes that are read again are checked again.
  verified_[number] = source.mapped();
  return absl::OkStatus();
}

absl::Status PayloadReader::FillChunks(size_t payload, const std::vector<int64_t>& chunks,
                                       std::byte* bytes) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  return ForEachInParallel(std::ssize(chunks), std::ssize(chunks) * ChunkBytes(), [&](int64_t i) {
    return FillChunk(own, chunks[i], bytes + chunks[i] * ChunkBytes(), verify_);
  });
}

absl::StatusOr<Storage> PayloadReader::Reserve(size_t payload) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  return own.decode ? Read(payload) : catalog_.sources[own.source]->Reserve(own.offset, own.size);
}

absl::StatusOr<Storage> PayloadReader::Read(size_t payload) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  const bool writable = catalog_.sources[own.source]->access().writable;
  const bool mapped = !own.decode && catalog_.sources[own.source]->mapped();
  if (!mapped) {
    const std::lock_guard lock(mutex_);
    const auto& [data, owner] = in_memory_[payload];
    if (std::shared_ptr<void> live = owner.lock()) return Storage{data, own.size, writable, live};
  }
  TFMT_ASSIGN_OR_RETURN(Storage bytes, own.decode ? own.decode() : Reserve(payload));
  bytes.writable = writable;
  if (!own.decode && (!mapped || (verify_ && catalog_.chunk_bytes > 0))) {
    std::vector<int64_t> all(CeilDiv(own.size, ChunkBytes()));
    std::iota(all.begin(), all.end(), 0);
    TFMT_RETURN_IF_ERROR(FillChunks(payload, all, bytes.data));
  }
  if (!mapped) {
    const std::lock_guard lock(mutex_);
    in_memory_[payload] = {bytes.data, bytes.owner};
  }
  return bytes;
}

absl::Status PayloadReader::Fill(size_t payload, const Tensor& view) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  const Layout& layout = view.layout();
  if (own.decode || layout.element_count() == 0) return absl::OkStatus();
  // Padding that a view owns may be read too, and an offset function may lead anywhere.
  const bool all =
      layout.map().swizzle != nullptr ||
      (layout.owns_padding() && (layout.padded_element_count() > layout.element_count() ||
                                 (layout.is_contiguous() && !layout.is_dense())));
  std::vector<bool> needed(CeilDiv(own.size, ChunkBytes()), all);
  if (!all) MarkChunks(layout.map(), BitWidth(layout.dtype()), ChunkBytes(), needed);
  std::vector<int64_t> chunks;
  for (int64_t i = 0; i < std::ssize(needed); ++i) {
    if (needed[i]) chunks.push_back(i);
  }
  return FillChunks(payload, chunks, view.storage().data);
}

absl::Status PayloadReader::Verify(size_t payload) const {
  const Catalog::Payload& own = catalog_.payloads[payload];
  if (own.decode) return own.decode().status();
  if (catalog_.chunk_bytes == 0) return absl::OkStatus();
  return ForEachInParallel(
      CeilDiv(own.size, ChunkBytes()), own.size, [&](int64_t chunk) -> absl::Status {
        const int64_t start = chunk * ChunkBytes();
        TFMT_ASSIGN_OR_RETURN(const Storage room,
                              catalog_.sources[own.source]->Reserve(
                                  own.offset + start, std::min(ChunkBytes(), own.size - start)));
        return FillChunk(own, chunk, room.data, true);
      });
}

}  // namespace tfmt
