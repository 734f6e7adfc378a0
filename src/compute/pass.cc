#include "compute/pass.h"

#include <algorithm>

#include "compute/threads.h"
#include "compute/tile_buffer.h"
#include "compute/tile_size.h"
#include "compute/tuning.h"
#include "core/arithmetic.h"
#include "core/text.h"

namespace tfmt {
namespace {

bool MayAlias(const Space& space) {
  for (int i = 1; i < space.operands(); ++i) {
    const auto alike = [&](const SpaceAxis& axis) {
      return axis.maps[i].At(axis.extent - 1) == axis.maps[0].At(axis.extent - 1);
    };
    if (space.bits[i] == space.bits[0] && std::all_of(space.axes.begin(), space.axes.end(), alike))
      return true;
  }
  return false;
}

TilePolicy ChoosePolicy(const Space& space, int64_t traffic, const std::optional<Fold>& fold) {
  const Tuning& tuning = CurrentTuning();
  return {.stream = traffic > tuning.stream_traffic && space.bits[0] >= 8 && !fold,
          .prefetch = traffic > tuning.stream_traffic,
          .may_alias = MayAlias(space),
          .any_order = traffic > 2 * tuning.tile_traffic && space.bits[0] >= 8 && !fold,
          .fold = fold};
}

// Whether some of the destination's runs start inside a cache line, even if its buffer does not.
bool HasSkewedRows(const Space& space) {
  return std::any_of(space.axes.begin(), space.axes.end(), [&](const SpaceAxis& axis) {
    const int64_t bytes = std::abs(axis.maps[0].places.back().stride) * space.bits[0] / 8;
    return bytes > 16 * kLineBytes && bytes % kLineBytes != 0;
  });
}

Dims TileSizeFor(const Space& space, const TilePolicy& policy) {
  int64_t traffic = 0;
  for (const int64_t bits : space.bits) traffic += BufferBytes(bits);
  const int64_t elements = std::max<int64_t>(CurrentTuning().tile_traffic / traffic, 1);
  // Within the cache, stores do not wait for their lines as loads do, so reading gets the long
  // runs.
  if (!policy.stream) return ChooseTileSize(space, {elements, 3 * elements, 0.25});
  // With several inputs, each needs runs as long as a reorder's one input has.
  const int64_t streamed = space.operands() > 2 ? 2 * elements : elements;
  return ChooseTileSize(space, {streamed, 2 * streamed, HasSkewedRows(space) ? 4.0 : 1.0});
}

}  // namespace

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
  size_t most_lines = 0;

  tiles_.reserve(tiling_.kind_count());
  for (int64_t kind = 0; kind < tiling_.kind_count(); ++kind) {
    const TilePlan& tile =
        tiles_.emplace_back(PlanTile(space_, tiling_.Example(kind), program_, policy_));
    if (tile.fold) transfer_bytes = std::max(transfer_bytes, tile.fold->scratch_bytes());
    size_t lines = tile.edges.size();
    for (int i = 0; i < space_.operands(); ++i) {
      most_lines = std::max(most_lines, lines += tile.operands[i].lines.size());
      transfer_bytes = std::max(transfer_bytes, tile.operands[i].transfer.scratch_bytes());
      if (tile.straight || !tile.operands[i].buffered) continue;
      if (i == 0 && program_.steps.empty()) continue;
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
  lines_at_ = reserve(most_lines * sizeof(uintptr_t));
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

double Pass::Cycles() const {
  constexpr double kCyclesPerCall = 300;
  constexpr double kStepElementsPerCycle = 8;
  double cycles = 0;
  for (int64_t kind = 0; kind < tiling_.kind_count(); ++kind) {
    const TilePlan& tile = tiles_[kind];
    double each =
        static_cast<double>(tile.elements * program_.steps.size()) / kStepElementsPerCycle;
    for (const TilePlan::Operand& operand : tile.operands) each += operand.transfer.Cycles();
    cycles += each * static_cast<double>(tiling_.TilesOfKind(kind));
  }
  // The kernels' figures are for the first-level cache.
  const double bytes_per_cycle = policy_.stream ? 8 : 24;
  return kCyclesPerCall + cycles + static_cast<double>(traffic_) / bytes_per_cycle;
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
