#include "io/foreign/export_jobs.h"

#include <zlib.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/arithmetic.h"
#include "base/errors.h"
#include "base/status.h"
#include "encoding/placement.h"
#include "io/system/checksum.h"
#include "io/tfmt/payload_writer.h"

namespace tfmt {
namespace {

// Writes the bytes from `begin` to `end` of an array. `slabs` give its bytes from `start` on.
absl::Status WriteRange(Slabs slabs, int64_t start, int64_t begin, int64_t end, ArrayPlace place,
                        JobOutput& output) {
  int64_t next = begin;
  uLong crc = 0;
  const auto put = [&](const std::byte* data, int64_t size) {
    if (place.digest == Digest::kChunks) output.Note(Checksum(data, size));
    if (place.digest == Digest::kCrc)
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(data), size);
    return output.Write(place.offset + std::exchange(next, next + size), data, size);
  };
  Chunker chunker(put);
  TFMT_RETURN_IF_ERROR(slabs.ForEach([&](const Storage& slab) {
    const int64_t from = std::clamp<int64_t>(begin - start, 0, slab.size_bytes);
    const int64_t to = std::clamp<int64_t>(end - start, 0, slab.size_bytes);
    start += slab.size_bytes;
    if (place.digest == Digest::kChunks) return chunker.Add(slab.data + from, to - from);
    // A short piece is still in the cache when it is copied, and a cancelled job ends soon.
    for (int64_t at = from; at < to; at += kChecksumChunkBytes)
      TFMT_RETURN_IF_ERROR(put(slab.data + at, std::min(to - at, kChecksumChunkBytes)));
    return absl::OkStatus();
  }));
  TFMT_RETURN_IF_ERROR(chunker.Finish());
  if (place.digest == Digest::kCrc) {
    output.Note(crc);
    output.Note(next - begin);
  }
  const std::vector<std::byte> zeros(place.padding);
  return output.Write(place.offset + next, zeros.data(), place.padding);
}

// The fewest rows that a band of the tensor can have, or 0 if it is not cut into bands.
int64_t BandUnit(const Export& tensor) {
  if (tensor.feed == nullptr ||
      std::max(tensor.feed->InputBytes(), tensor.layout.size_bytes()) <= PartBytes())
    return 0;
  const int64_t own = ContiguousRows(tensor.layout);
  const int64_t unit = own == 0 ? 0 : std::lcm(own, tensor.feed->RowUnit(tensor.layout.shape()));
  return unit > 0 && tensor.layout.shape()[0] % unit == 0 ? unit : 0;
}

// How many of `count` equal pieces of the tensor a band takes.
int64_t PiecesInABand(const Export& tensor, int64_t count) {
  const int64_t cost = std::max(tensor.feed->InputBytes(), tensor.layout.size_bytes());
  const int64_t most = std::max<int64_t>(PartBytes() / CeilDiv(cost, count), 1);
  return CeilDiv(count, CeilDiv(count, most));
}

// Adds a job for the bytes from `begin` to `end`, which loads a multiple of `unit` rows.
void AddBandJob(const Export& tensor, int64_t unit, int64_t begin, int64_t end, ArrayPlace place,
                Blueprint& blueprint) {
  const int64_t unit_bytes = tensor.layout.size_bytes() / (tensor.layout.shape()[0] / unit);
  const int64_t first = begin / unit_bytes;
  const Rows rows = {first * unit, (CeilDiv(end, unit_bytes) - first) * unit};
  if (end < tensor.layout.size_bytes()) place.padding = 0;
  const auto run = [=, &tensor](JobOutput& output) -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(const Tensor values, tensor.feed->Load(rows));
    const Layout& whole = tensor.layout;
    TFMT_ASSIGN_OR_RETURN(Layout own,
                          Layout::Create(whole.dtype(), values.shape(),
                                         whole.is_encoded() ? whole.format() : Format()));
    return WithinTensor(
        tensor, rows,
        WriteRange({values, std::move(own)}, first * unit_bytes, begin, end, place, output));
  };
  AddJobFor(tensor, rows, end - begin, Cat(place.offset + begin), run, blueprint);
}

}  // namespace

absl::Status WithinTensor(const Export& tensor, std::optional<Rows> rows,
                          const absl::Status& status) {
  if (status.ok() || SystemErrorNumber(status) != 0) return status;
  return Within(Cat("tensor ", Quoted(tensor.name),
                    rows && rows->first > 0 ? Cat(", counting from row ", rows->first) : ""),
                status);
}

absl::Status WriteArray(Slabs slabs, ArrayPlace place, JobOutput& output) {
  return WriteRange(std::move(slabs), 0, 0, std::numeric_limits<int64_t>::max(), place, output);
}

std::vector<Rows> BandsOf(const Export& tensor) {
  std::vector<Rows> bands;
  const int64_t unit = BandUnit(tensor);
  if (unit == 0) return bands;
  const int64_t extent = tensor.layout.shape()[0];
  const int64_t step = unit * PiecesInABand(tensor, extent / unit);
  for (int64_t first = 0; first < extent; first += step)
    bands.push_back({first, std::min(step, extent - first)});
  return bands;
}

void AddJobFor(const Export& tensor, std::optional<Rows> rows, int64_t output_bytes,
               std::string_view where, std::function<absl::Status(JobOutput&)> run,
               Blueprint& blueprint) {
  const Feed* feed = tensor.feed.get();
  if (feed == nullptr)
    return blueprint.AddJob({output_bytes, output_bytes, {}, std::move(run)}, where);
  const int64_t input_bytes =
      rows ? feed->InputBytes() / tensor.layout.shape()[0] * rows->count : feed->InputBytes();
  blueprint.AddJob({input_bytes, output_bytes, feed->ReadsOf(rows), std::move(run)},
                   Cat(where, " ", output_bytes, " ", feed->Recipe()));
}

void AddArrayJobs(const Export& tensor, ArrayPlace place, Blueprint& blueprint) {
  const int64_t size = tensor.layout.size_bytes();
  if (size == 0) return;
  const bool has_planes =
      tensor.layout.is_encoded() && tensor.layout.map().placement->planes.size() > 1;
  const int64_t unit = has_planes ? 0 : BandUnit(tensor);
  if (unit == 0) {
    const auto run = [place, &tensor](JobOutput& output) -> absl::Status {
      TFMT_ASSIGN_OR_RETURN(Slabs slabs, tensor.Open());
      return WithinTensor(tensor, {}, WriteArray(std::move(slabs), place, output));
    };
    return AddJobFor(tensor, {}, size, Cat(place.offset), run, blueprint);
  }
  int64_t piece = size / (tensor.layout.shape()[0] / unit);
  // The rows that two bands both compute should be few among all.
  constexpr int64_t kLeastUnits = 8;
  if (place.digest == Digest::kChunks && piece % kChecksumChunkBytes != 0)
    piece = RoundUp(kLeastUnits * piece, kChecksumChunkBytes);
  const int64_t step = piece * PiecesInABand(tensor, CeilDiv(size, piece));
  for (int64_t begin = 0; begin < size; begin += step)
    AddBandJob(tensor, unit, begin, std::min(begin + step, size), place, blueprint);
}

}  // namespace tfmt
