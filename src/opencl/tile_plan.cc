#include "opencl/tile_plan.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "encoding/placement.h"
#include "layout/axis_map.h"
#include "opencl/handle.h"

namespace tfmt::opencl {
namespace {

// The order of an operand's memory, as steps that each widen a box to `end` indices along `axis`.
// For nChw16c they are: c to 16, w, h, all of c, and n.
struct Widening {
  int axis;
  int64_t end;
  int64_t stride;
};
using MemoryOrder = std::vector<Widening>;

constexpr int64_t kWhole = INT64_MAX;

int64_t Volume(DimSpan box) {
  return std::accumulate(box.begin(), box.end(), int64_t{1}, std::multiplies());
}

// If the codes lie in a transposed plane, the columns that lie together there. Otherwise 0.
int64_t ColumnsBeforeNextRow(const IndexMap& map) {
  if (map.placement == nullptr) return 0;
  const Encoding& encoding = map.placement->encoding();
  for (const Encoding::Node& node : encoding.terms[kCode]) {
    if (!node.reads_field()) continue;
    const Encoding::Tile& tile = encoding.tiles[encoding.fields[node.field].tile];
    if (!encoding.planes[tile.plane].by_rows()) return tile.size.columns;
  }
  return 0;
}

// Steps that do not move come last.
MemoryOrder OrderOf(const IndexMap& map, DimSpan counts) {
  MemoryOrder order;
  const int64_t columns = ColumnsBeforeNextRow(map);
  for (int axis = map.rank() - 1; axis >= 0; --axis) {
    const AxisMap own = AxisMap::Of(map, axis, counts[axis]);
    for (size_t i = 0; i < own.places.size(); ++i) {
      int64_t stride = std::abs(own.places[i].stride);
      if (stride == 1 && columns > 0) {
        order.push_back({axis, own.places[i].value * columns, 1});
        stride = map.placement->size.rows * map.placement->size.columns - 1;
      }
      order.push_back({axis, i + 1 < own.places.size() ? own.places[i + 1].value : kWhole,
                       stride == 0 ? kWhole : stride});
    }
  }
  std::ranges::stable_sort(order, {}, &Widening::stride);
  return order;
}

// Widens `box` in `order` until it has about `count` elements.
Dims Widened(Dims box, const MemoryOrder& order, DimSpan extents, int64_t count) {
  for (const Widening& step : order) {
    const auto factor = static_cast<uint64_t>(CeilDiv(count, Volume(box)));
    if (factor == 1) break;
    const int64_t wanted = box[step.axis] * static_cast<int64_t>(std::bit_ceil(factor));
    const int64_t end = std::min(step.end, extents[step.axis]);
    // A tile that is a little larger is better than a second one that is nearly empty.
    box[step.axis] = std::max(box[step.axis], end < wanted * 3 / 2 ? end : wanted);
  }
  return box;
}

TileWalk WalkOf(const MemoryOrder& order, DimSpan tile, int64_t lanes) {
  TileWalk walk;
  Dims box(tile.size(), 1);
  for (const auto& [axis, limit, stride] : order) {
    const int64_t end = std::min(limit, tile[axis]);
    if (end <= box[axis] || end % box[axis] != 0 || tile[axis] % end != 0) continue;
    const int64_t size = end / box[axis];
    const auto room = static_cast<uint64_t>(walk.items.empty() ? lanes / StepsOf(walk.lanes) : 1);
    const int64_t own = std::cmp_less_equal(size, room)
                            ? size
                            : std::gcd(size, static_cast<int64_t>(std::bit_floor(room)));
    if (own > 1) walk.lanes.push_back({axis, box[axis], own});
    if (own < size) walk.items.push_back({axis, box[axis] * own, size / own});
    box[axis] = end;
  }
  return walk;
}

// Local memory holds a narrow float as a float, unless only its bits are moved.
int64_t HeldBytes(DType dtype) { return std::max(BitWidth(dtype) / 8, IsFloat(dtype) ? 4 : 1); }

// The array is in the order of `walk`. Rows along `across`, the axis that is read first, are one
// word longer than they need to be, so that neighbouring items read from different banks.
LocalCopy StagingOf(TileWalk walk, const Dims& tile, int across, DType dtype) {
  TileLoops loops = walk.lanes;
  loops.insert(loops.end(), walk.items.begin(), walk.items.end());
  IndexMap array;
  array.shape = tile;
  array.windows.resize(tile.size());
  int64_t stride = 1;
  for (size_t i = 0; i < loops.size(); ++i) {
    if (i >= walk.lanes.size() && loops[i].axis == across && stride >= 16) {
      stride += CeilDiv(4, HeldBytes(dtype));
      across = -1;
    }
    array.digits.insert(array.digits.begin(), {loops[i].axis, loops[i].size, stride});
    stride *= loops[i].size;
  }
  return {std::move(walk), std::move(array), stride};
}

class KernelPlanner {
 public:
  KernelPlanner(const std::vector<KernelOperand>& operands, DimSpan extents,
                const DeviceTuning& tuning, int64_t most_lanes)
      : operands_(operands), extents_(extents), tuning_(tuning), most_lanes_(most_lanes) {
    orders_.push_back(OrderOf(operands[0].map, extents));
    if (operands[0].is_image())
      orders_[0].insert(orders_[0].begin(), {*PixelAxis(operands[0].map, extents), 4, 1});
    // An input may be the destination itself, and then each item must read only what it writes.
    for (size_t i = 1; i < operands.size(); ++i) {
      const IndexMap& map = operands[i].map;
      orders_.push_back(map == operands[0].map ? orders_[0] : OrderOf(map, map.shape));
    }
    // Words of 4-bit elements need no atomics if one item has them whole.
    if (BitWidth(operands[0].dtype) < 8) most_lanes_ = std::max<int64_t>(most_lanes, 8);
  }

  // Tries smaller tiles until the arrays fit in local memory. The last try has no arrays.
  KernelPlan Plan() const {
    for (int64_t shrink = 1;; shrink *= 2) {
      const int64_t stretch = tuning_.stretch / shrink;
      KernelPlan plan = WithTile(Tile(stretch, shrink), stretch >= 4);
      int64_t bytes = 0;
      for (size_t i = 0; i < operands_.size(); ++i) {
        if (plan.stagings[i]) bytes += plan.stagings[i]->array_size * HeldBytes(operands_[i].dtype);
      }
      if (stretch < 4 || (bytes <= tuning_.local_bytes && Volume(plan.tile) <= 16 * tuning_.tile))
        return plan;
    }
  }

 private:
  int64_t Lanes(size_t i) const {
    return std::clamp<int64_t>(tuning_.vector_bytes * 8 / BitWidth(operands_[i].dtype), 4,
                               most_lanes_);
  }

  // The box that the first `count` elements in an operand's memory fill.
  Dims Start(size_t i, int64_t count) const {
    return Widened(Dims(extents_.size(), 1), orders_[i], extents_, count);
  }

  // An input that stays the same along the destination's innermost axis is read where it lies.
  bool Moves(size_t i) const {
    const IndexMap& map = operands_[i].map;
    const int axis = orders_[0][0].axis;
    return i == 0 || AxisMap::Of(map, axis, map.shape[axis]).stride() != 0;
  }

  Dims Tile(int64_t stretch, int64_t shrink) const {
    Dims tile(extents_.size(), 1);
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (!Moves(i)) continue;
      const int64_t per_word = CeilDiv(32, BitWidth(operands_[i].dtype));
      const Dims own = Start(i, std::max<int64_t>(stretch * per_word, 4));
      std::ranges::transform(tile, own, tile.begin(), std::ranges::max);
    }
    const int64_t count = std::max(tuning_.tile, tuning_.items * Lanes(0));
    tile = Widened(tile, orders_[0], extents_, CeilDiv(count, shrink));
    for (size_t i = 0; i < operands_.size(); ++i) {
      int64_t& size = tile[orders_[i][0].axis];
      if (Moves(i) && size > Lanes(i)) size = RoundUp(size, Lanes(i));
    }
    if (operands_[0].is_image()) tile[orders_[0][0].axis] = RoundUp(tile[orders_[0][0].axis], 4);
    return tile;
  }

  KernelPlan WithTile(const Dims& tile, bool stage) const {
    KernelPlan plan = {tile, {}, WalkOf(orders_[0], tile, Lanes(0)), {}, 1};
    Dims placed = tile;
    for (const Widening& step : orders_[0]) {
      if (step.end <= tile[step.axis] || placed[step.axis] >= extents_[step.axis]) continue;
      plan.tiles.push_back(
          {step.axis, tile[step.axis], CeilDiv(extents_[step.axis], tile[step.axis])});
      placed[step.axis] = kWhole;
    }
    plan.items = StepsOf(plan.walk.items);
    plan.stagings.resize(operands_.size());
    for (size_t i = 1; stage && i < operands_.size(); ++i) {
      if (!Moves(i) || Start(i, tuning_.coalesced) == Start(0, tuning_.coalesced)) continue;
      plan.stagings[i] = StagingOf(WalkOf(orders_[i], tile, Lanes(i)), tile, orders_[0][0].axis,
                                   operands_[i].dtype);
      plan.items = std::max(plan.items, StepsOf(plan.stagings[i]->walk.items));
    }
    plan.items = std::min(plan.items, tuning_.items);
    return plan;
  }

  const std::vector<KernelOperand>& operands_;
  DimSpan extents_;
  const DeviceTuning& tuning_;
  int64_t most_lanes_;
  std::vector<MemoryOrder> orders_;
};

}  // namespace

DeviceTuning DeviceTuning::For(cl_device_id device) {
  const auto type = InfoOf<cl_device_type>(clGetDeviceInfo, device, CL_DEVICE_TYPE);
  const auto local =
      static_cast<int64_t>(InfoOf<cl_ulong>(clGetDeviceInfo, device, CL_DEVICE_LOCAL_MEM_SIZE));
  // A CPU runs the items of a group one after another, so one item with wide vectors does better.
  if ((type & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) == CL_DEVICE_TYPE_CPU) {
    return {.items = 1,
            .vector_bytes = 64,
            .tile = 4096,
            .stretch = 16,
            .coalesced = 4,
            .local_bytes = std::min<int64_t>(local, 256 << 10)};
  }
  // Several groups share a GPU's local memory, and hide each other's waiting.
  return {.items = 256,
          .vector_bytes = 16,
          .tile = 1024,
          .stretch = 32,
          .coalesced = 32,
          .local_bytes = std::min<int64_t>(local, 16 << 10)};
}

int64_t StepsOf(const TileLoops& loops) {
  int64_t steps = 1;
  for (const TileLoop& loop : loops) steps *= loop.size;
  return steps;
}

KernelPlan PlanTiles(const std::vector<KernelOperand>& operands, DimSpan extents,
                     const DeviceTuning& tuning, int64_t most_lanes) {
  return KernelPlanner(operands, extents, tuning, most_lanes).Plan();
}

}  // namespace tfmt::opencl
