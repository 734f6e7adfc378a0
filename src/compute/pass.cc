#include "compute/pass.h"

#include <algorithm>
#include <cstring>

#include "compute/threads.h"
#include "compute/tile_buffer.h"
#include "compute/tile_size.h"
#include "compute/tuning.h"
#include "core/arithmetic.h"
#include "core/text.h"

namespace tfmt {
namespace {

TilePolicy ChoosePolicy(const Space& space, int64_t traffic, const std::optional<Fold>& fold) {
  const Tuning& tuning = CurrentTuning();
  return {.stream = traffic > tuning.stream_traffic && space.bits[0] >= 8 && !fold,
          .prefetch = traffic > tuning.prefetch_traffic,
          .fold = fold};
}

Dims TileSizeFor(const Space& space, const TilePolicy& policy) {
  const Tuning& tuning = CurrentTuning();
  const int64_t bytes = policy.stream ? tuning.streamed_tile_bytes : tuning.tile_bytes;
  const int64_t widest = BufferBytes(*std::max_element(space.bits.begin(), space.bits.end()));
  return ChooseTileSize(space, std::max<int64_t>(bytes / widest, 1), 1);
}

}  // namespace

// One thread's share of a run.
class Pass::Worker {
 public:
  Worker(const Pass& pass, absl::Span<const Buffer> buffers)
      : pass_(pass),
        buffers_(buffers),
        scratch_(pass.scratch_bytes_ == 0
                     ? nullptr
                     : reinterpret_cast<uint8_t*>(ThreadScratch(pass.scratch_bytes_))),
        places_(buffers.size()),
        slots_(pass.program_.slot_count()) {
    pass.program_.BindSlots(slots_.data(), scratch_ + pass.temporaries_at_);
  }

  void Run(int64_t begin, int64_t end) {
    Tiling::Cursor cursor(pass_.tiling_, begin);
    for (int64_t index = begin; index < end; ++index) {
      const TilePlan& tile = pass_.tiles_[cursor.kind()];
      for (size_t i = 0; i < places_.size(); ++i) places_[i].now = Locate(cursor, i);
      prefetcher_.Clear();
      if (index + 1 < end) {
        cursor.Next();
        if (pass_.policy_.prefetch) QueuePrefetch(cursor, tile);
      }
      RunTile(tile);
    }
    if (pass_.policy_.stream) FinishStreaming();
  }

 private:
  struct Address {
    uint8_t* byte = nullptr;
    int odd = 0;
    bool operator==(const Address&) const = default;
  };
  struct Whereabouts {
    Address now;
    // What the operand's buffer holds.
    Address held;
    const TilePlan* held_kind = nullptr;
  };

  Address Locate(const Tiling::Cursor& cursor, size_t operand) const {
    const int64_t bit = cursor.offsets()[operand] * pass_.space_.bits[operand];
    return {buffers_[operand].data + (bit >> 3), static_cast<int>(bit >> 2 & 1)};
  }

  uint8_t* BufferOf(size_t operand) const { return scratch_ + pass_.buffer_at_[operand]; }
  int64_t BytesOf(size_t operand) const { return pass_.element_bytes_[operand]; }

  void QueuePrefetch(const Tiling::Cursor& next, const TilePlan& tile) {
    for (size_t i = 1; i < places_.size(); ++i) {
      const Address address = Locate(next, i);
      if (address == places_[i].now) continue;
      prefetcher_.Add(address.byte, pass_.tiles_[next.kind()].operands[i].lines);
    }
    // Computing and streaming each report the tile's size in the destination as their work.
    const int phases = (pass_.program_.steps.empty() ? 0 : 1) + (pass_.policy_.stream ? 1 : 0);
    prefetcher_.Pace(tile.elements * BytesOf(0) * std::max(phases, 1));
  }

  void RunTile(const TilePlan& tile) {
    const Address out = places_[0].now;
    uint8_t* spare = scratch_ + pass_.transfer_at_;
    if (tile.straight) {
      tile.operands[0].transfer.Run(
          {places_[1].now.byte, out.byte, buffers_[1].end, 0, &prefetcher_}, spare);
      return;
    }
    for (size_t i = 1; i < places_.size(); ++i) {
      if (tile.operands[i].buffered()) Gather(tile, i);
    }
    const bool computes = !pass_.program_.steps.empty();
    if (computes) Compute(tile);
    if (!tile.operands[0].buffered()) return;
    const uint8_t* result = BufferOf(computes ? 0 : 1);
    if (tile.fold) return tile.fold->Run(result, out.byte, spare);
    tile.operands[0].transfer.Run(
        {result, out.byte, result + tile.elements * BytesOf(0), out.odd, &prefetcher_}, spare);
  }

  void Gather(const TilePlan& tile, size_t operand) {
    Whereabouts& place = places_[operand];
    // A broadcast input often has the same elements as in the last tile.
    if (place.held_kind == &tile && place.held == place.now) return;
    // Moves write only values and zeros, so padding stays clean from one tile of a kind to the
    // next.
    if (place.held_kind != &tile && tile.has_padding) {
      std::memset(BufferOf(operand), 0, tile.elements * BytesOf(operand));
    }
    place.held = place.now;
    place.held_kind = &tile;
    tile.operands[operand].transfer.Run(
        {place.now.byte, BufferOf(operand), buffers_[operand].end, place.now.odd},
        scratch_ + pass_.transfer_at_);
  }

  void Compute(const TilePlan& tile) {
    const Program& program = pass_.program_;
    uint8_t** slots = slots_.data();
    const int64_t out_bytes = BytesOf(0);
    const StepKernel mask = tile.mask.empty() ? nullptr : MaskKernel();
    for (int64_t row = 0, first = 0; first < tile.elements; ++row, first += tile.row_length) {
      for (int64_t at = 0; at < tile.row_length; at += program.chunk) {
        // Only buffers, which have room to spare, are ever rounded up.
        const int64_t count =
            std::min(program.chunk, (tile.row_length - at + kStepGrain - 1) & -kStepGrain);
        for (size_t i = 0; i < places_.size(); ++i) {
          const TilePlan::Operand& operand = tile.operands[i];
          slots[i] = operand.buffered() ? BufferOf(i) + (first + at) * BytesOf(i)
                                        : places_[i].now.byte + operand.rows[row] + at * BytesOf(i);
        }
        prefetcher_.Advance(count * out_bytes);
        program.Run(slots, count);
        if (mask != nullptr) {
          mask(slots[0], &tile.mask[(first + at) * out_bytes], nullptr, slots[0],
               count * out_bytes);
        }
      }
    }
  }

  const Pass& pass_;
  absl::Span<const Buffer> buffers_;
  uint8_t* scratch_;
  absl::InlinedVector<Whereabouts, 8> places_;
  absl::InlinedVector<uint8_t*, 32> slots_;
  Prefetcher prefetcher_;
};

int64_t Pass::Traffic(const Space& space) {
  int64_t bytes = 0;
  for (int i = 0; i < space.operands(); ++i) {
    int64_t elements = 1;
    for (const SpaceAxis& axis : space.axes) {
      const bool still = axis.maps[i].linear() && axis.maps[i].stride() == 0;
      elements *= still ? 1 : i == 0 ? axis.padded : axis.extent;
    }
    bytes = std::min(bytes + elements * space.bits[i] / 8, kMaxElements);
  }
  return bytes;
}

Pass::Pass(absl::Span<const Operand> operands, DimSpan padded, Program program,
           const std::optional<Fold>& fold)
    : program_(std::move(program)),
      space_(MakeSpace(operands, padded)),
      traffic_(Traffic(space_)),
      policy_(ChoosePolicy(space_, traffic_, fold)),
      tile_size_(TileSizeFor(space_, policy_)),
      tiling_(space_, tile_size_, WalkOrder(space_, tile_size_, 0)) {
  for (const int64_t bits : space_.bits) element_bytes_.push_back(BufferBytes(bits));
  if (fold) element_bytes_[0] = fold->value_bytes;
  PerOperand buffer_bytes(space_.operands());
  int64_t transfer_bytes = 0;
  tiles_.reserve(tiling_.kind_count());
  for (int64_t kind = 0; kind < tiling_.kind_count(); ++kind) {
    const TilePlan& tile =
        tiles_.emplace_back(PlanTile(space_, tiling_.Example(kind), program_, policy_));
    if (tile.fold) transfer_bytes = std::max(transfer_bytes, tile.fold->scratch_bytes());
    for (int i = 0; i < space_.operands(); ++i) {
      transfer_bytes = std::max(transfer_bytes, tile.operands[i].transfer.scratch_bytes());
      if (tile.straight || !tile.operands[i].buffered()) continue;
      const int64_t bytes = RoundUp(tile.elements, kStepGrain) * element_bytes_[i];
      buffer_bytes[i] = std::max(buffer_bytes[i], bytes);
    }
  }
  const auto reserve = [&](int64_t bytes) {
    return std::exchange(scratch_bytes_, scratch_bytes_ + RoundUp(bytes, kLineBytes));
  };
  for (const int64_t bytes : buffer_bytes) buffer_at_.push_back(reserve(bytes));
  temporaries_at_ = reserve(program_.temporaries * kChunkBytes);
  transfer_at_ = reserve(transfer_bytes);
}

void Pass::RunTiles(absl::Span<const Buffer> buffers, int64_t begin, int64_t end) const {
  Worker(*this, buffers).Run(begin, end);
}

void Pass::Run(absl::Span<const Buffer> buffers) const {
  ParallelRanges(tile_count(), traffic_,
                 [&](int64_t begin, int64_t end) { RunTiles(buffers, begin, end); });
}

int64_t Pass::TilesPerGroup() const {
  int64_t tiles = 1;
  for (int axis = 0; axis < std::ssize(space_.axes); ++axis) {
    if (space_.axes[axis].maps[0].stride() == 0) tiles *= tiling_.TilesAlong(axis);
  }
  return tiles;
}

std::string Pass::ToString() const {
  Dims extents;
  for (const SpaceAxis& axis : space_.axes) extents.push_back(axis.padded);
  std::string text = Cat(extents, " in ", tiling_.tile_count(), " tiles of ", tile_size_,
                         policy_.stream ? ", streamed" : "", "\n");
  if (!program_.steps.empty()) {
    text += "  steps:";
    for (const Program::Step& step : program_.steps) text += Cat(" ", step.name);
    text += "\n";
  }
  for (size_t kind = 0; kind < tiles_.size(); ++kind) {
    Dims counts;
    for (const Range& range : tiling_.Example(static_cast<int64_t>(kind))) {
      counts.push_back(range.valid);
    }
    text += Cat("  ", counts, " ", tiles_[kind].ToString(), "\n");
  }
  return text;
}

}  // namespace tfmt
