// The plan of one pass of a program over operands in any layouts.
//
// The index space is cut twice. A tile is large, so that every operand has long runs in memory, and
// it is the unit of prefetching and of the work of threads. A panel is a part of a tile that fits
// the first-level cache, and is loaded, computed and stored before the next one starts.
//
// Take f32 (1, 64, 56, 56) in nchw, to be reordered into bf16 nChw16c. Height and width merge,
// which leaves 64 channels by 3,136 pixels. A tile is 16 channels by all pixels, and has 12 panels
// of 16 by 256. Each is cast into a buffer, and then transposed from there into the destination.
// The short panel at the end gets a plan of its own.

#ifndef TFMT_CPU_PLAN_PASS_PLAN_H_
#define TFMT_CPU_PLAN_PASS_PLAN_H_

#include <optional>
#include <string>
#include <vector>

#include "cpu/plan/panel_buffer.h"
#include "cpu/plan/panel_plan.h"
#include "cpu/plan/tile_size.h"

namespace tfmt {

// The plan for one kind of tile.
struct TilePlan {
  // For each panel, the number of its plan, and then per operand its offset from the tile's.
  std::vector<int64_t> panels;
  int64_t work = 0;              // The bytes that its panels report to a prefetcher.
  std::vector<Stretches> reads;  // What to prefetch of each input, as byte offsets.
};

struct PassPlan {
  // Operand 0 is the destination, which writes zeros from its shape out to `padded`. The others are
  // the program's inputs. With a `fold`, the destination holds accumulators, and has stride 0 along
  // the axes that are reduced. It is fastest for a destination that starts at a cache line, or
  // without `on_line` for one that does not.
  PassPlan(absl::Span<const Operand> operands, DimSpan padded, const Program& program,
           const std::optional<Fold>& fold, bool on_line);

  double Cycles() const;
  std::string ToString() const;

  Routine routine;
  Space space;
  int64_t traffic;  // In bytes.
  PassPolicy policy;
  TileSizes sizes;
  Tiling tiling;
  std::vector<TilePlan> tiles;    // One per kind.
  std::vector<PanelPlan> panels;  // One per kind.
};

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_PASS_PLAN_H_
