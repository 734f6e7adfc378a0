#include "compute/tile_plan.h"

#include <algorithm>
#include <numeric>

#include "compute/tile_buffer.h"
#include "core/arithmetic.h"
#include "core/text.h"

namespace tfmt {
namespace {

// Calling the steps on shorter rows costs more than moving them through a buffer.
constexpr int64_t kShortestRowBytes = 256;

// The byte offset of each `length` elements of a buffer, in the operand that `nest` fills it from.
std::vector<int64_t> RowOffsets(Nest nest, int64_t length, int64_t bytes) {
  nest.loops[0] = {nest.loops[0].size / length, length, length};
  std::vector<int64_t> rows;
  for (const Offsets at : Unroll(nest.start, nest.loops)) rows.push_back(at.from * bytes);
  return rows;
}

// All ones where the buffer has a value, and zeros where it has padding.
std::vector<uint8_t> ValueMask(const Space& space, const Box& box, const TileBuffer& buffer) {
  const int64_t bytes = BufferBytes(space.bits[0]);
  std::vector<Nest> nests = GatherNests(space, box, 0, &buffer);
  for (Nest& nest : nests) {
    nest.start.from = 0;
    for (Loop& loop : nest.loops) loop = {loop.size, 0, loop.to};
    Simplify(nest);
  }
  std::vector<uint8_t> mask(RoundUp(buffer.elements, kStepGrain) * bytes);
  std::array<uint8_t, sizeof(uint64_t)> ones = {};
  ones.fill(0xFF);
  GatherTransfer(nests, 8 * bytes).Run({ones.data(), mask.data(), ones.data() + bytes}, nullptr);
  return mask;
}

bool HasPadding(const Box& box) {
  return std::any_of(box.begin(), box.end(),
                     [](const Range& range) { return range.valid < range.count; });
}

// Plans a copy with no buffer, unless it is better off with one.
bool PlanStraight(const Space& space, const Box& box, const TilePolicy& policy, TilePlan& tile) {
  if (policy.fold || space.bits[0] < 8 || HasPadding(box)) return false;
  const int64_t bytes = space.bits[0] / 8;
  const std::vector<Nest> nests = GatherNests(space, box, 1, nullptr);
  if (policy.stream && (nests.size() > 1 || RunLength(nests[0]) * bytes < 1024)) return false;
  tile.straight = true;
  for (const Nest& nest : nests) {
    tile.elements += nest.Count();
    tile.operands[0].transfer.Add(nest, bytes,
                                  policy.stream ? Transfer::Mode::kStream : Transfer::Mode::kCopy);
  }
  if (policy.prefetch) tile.operands[1].lines = LinesRead(nests, space.bits[1]);
  return true;
}

}  // namespace

TilePlan PlanTile(const Space& space, const Box& box, const Program& program,
                  const TilePolicy& policy) {
  TilePlan tile;
  tile.operands.resize(space.operands());
  if (program.steps.empty() && PlanStraight(space, box, policy, tile)) return tile;

  const TileBuffer buffer = ArrangeBuffer(space, box);
  tile.elements = tile.row_length = buffer.elements;
  tile.has_padding = buffer.has_padding;
  // For each operand, the nests from it to the buffer.
  std::vector<std::vector<Nest>> nests = {{Reversed(buffer.to_destination)}};
  for (int i = 1; i < space.operands(); ++i) nests.push_back(GatherNests(space, box, i, &buffer));

  std::vector<bool> in_place(space.operands());
  for (int i = 0; i < space.operands() && !program.steps.empty(); ++i) {
    if (space.bits[i] < 8 || nests[i].size() != 1) continue;
    if (i == 0 ? policy.stream || policy.fold : tile.has_padding) continue;
    const int64_t row = std::gcd(tile.row_length, RunLength(nests[i][0]));
    const int64_t shortest = kShortestRowBytes * program.chunk / kChunkBytes;
    if (row % kStepGrain != 0 || row < std::min(shortest, tile.elements)) continue;
    in_place[i] = true;
    tile.row_length = row;
  }

  for (int i = 0; i < space.operands(); ++i) {
    TilePlan::Operand& operand = tile.operands[i];
    const int64_t bytes = BufferBytes(space.bits[i]);
    if (in_place[i]) {
      operand.rows = RowOffsets(nests[i][0], tile.row_length, bytes);
    } else if (i > 0) {
      operand.transfer = GatherTransfer(nests[i], space.bits[i]);
    } else if (policy.fold) {
      tile.fold.emplace(*policy.fold, buffer.to_destination);
    } else {
      using Mode = Transfer::Mode;
      operand.transfer.Add(Reversed(nests[0][0]), bytes,
                           space.bits[0] < 8 ? Mode::kPack
                           : policy.stream   ? Mode::kStream
                                             : Mode::kCopy);
    }
    if (i > 0 && policy.prefetch) operand.lines = LinesRead(nests[i], space.bits[i]);
  }
  if (tile.has_padding && !program.keeps_zero) tile.mask = ValueMask(space, box, buffer);
  return tile;
}

std::string TilePlan::ToString() const {
  if (straight) return operands[0].transfer.ToString();
  const auto route = [&](const Operand& operand) {
    return operand.buffered() ? operand.transfer.ToString() : Cat("rows of ", row_length);
  };
  std::string text;
  for (size_t i = 1; i < operands.size(); ++i) text += Cat("in: ", route(operands[i]), "; ");
  return Cat(text, "out: ", fold ? "fold" : route(operands[0]));
}

}  // namespace tfmt
