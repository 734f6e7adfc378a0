#include "compute/tile_plan.h"

#include <algorithm>
#include <numeric>

#include "compute/moves.h"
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
  Prefetcher idle;
  GatherTransfer(nests, 8 * bytes)
      .Run({ones.data(), mask.data(), ones.data() + bytes, &idle}, nullptr);
  return mask;
}

bool HasPadding(const Box& box) {
  return std::any_of(box.begin(), box.end(),
                     [](const Range& range) { return range.valid < range.count; });
}

// `nests` read from the operand.
void PlanPrefetch(const std::vector<Nest>& nests, int64_t bits, int operand,
                  const TilePolicy& policy, TilePlan& tile) {
  if (!policy.prefetch || (operand == 0 && !policy.stream)) return;
  std::vector<int64_t>& lines = tile.operands[operand].lines;
  for (const auto& [first, last] : StretchesRead(nests, bits)) {
    if (operand == 0) {
      tile.edges.insert(tile.edges.end(), {first, last + bits / 8});
      continue;
    }
    for (int64_t at = first; at < last; at += kLineBytes) lines.push_back(at);
    lines.push_back(last);  // Stretches need not start on a line.
  }
}

// The hardware's own prefetcher keeps more lines in flight than ours can, but only of a few long
// runs that are read in order, and only while little else is done between the reads.
bool ReadsFewLongRuns(const Nest& nest, int64_t bits) {
  constexpr int64_t kMostRuns = 16;
  constexpr int64_t kLongRunBytes = 2048;
  int64_t run = 1;
  int64_t side_by_side = 1;
  for (const Loop& loop : nest.loops) {
    if (run * bits / 8 >= kLongRunBytes) break;
    (loop.from == run ? run : side_by_side) *= loop.size;
  }
  return run * bits / 8 >= kLongRunBytes && side_by_side <= kMostRuns;
}

Transfer::Mode OutputMode(const Space& space, const TilePolicy& policy) {
  using enum Transfer::Mode;
  return space.bits[0] < 8 ? kPack : policy.stream ? kStream : kCopy;
}

// Plans a copy with no buffer, unless it is better off with one.
bool PlanStraight(const Space& space, const Box& box, const TilePolicy& policy, TilePlan& tile) {
  if (policy.fold || space.bits[0] < 8 || HasPadding(box)) return false;
  if (space.swizzles[0] != nullptr || space.swizzles[1] != nullptr) return false;
  const std::vector<Nest> nests = GatherNests(space, box, 1, nullptr);
  if (policy.stream && nests.size() > 1) return false;
  tile.straight = true;
  Transfer& transfer = tile.operands[0].transfer;
  for (const Nest& nest : nests) transfer.Add(nest, space.bits[0] / 8, OutputMode(space, policy));
  tile.work = transfer.work();
  if (RunLength(nests[0]) * space.bits[1] / 8 >= kLineBytes ||
      !ReadsFewLongRuns(nests[0], space.bits[1])) {
    PlanPrefetch(nests, space.bits[1], 1, policy, tile);
  }
  if (policy.stream) PlanPrefetch({Reversed(nests[0])}, space.bits[0], 0, policy, tile);
  return true;
}

// How the operands reach buffers of one order.
struct Staging {
  TileBuffer buffer;
  std::vector<std::vector<Nest>> nests = {};  // For each operand, from it to the buffer.
  std::vector<TilePlan::Operand> operands = {};
  int64_t row_length = 0;
  double cycles = 0;
};

// Whether rows of `row` elements can be worked on where they lie.
bool SkipsBuffer(int operand, int64_t row, bool has_padding, const Program& program,
                 const TilePolicy& policy) {
  if (program.steps.empty() || (operand == 0 ? policy.stream || policy.fold : has_padding))
    return false;
  // Calls that overlap would read their own results if the destination were also an input.
  const bool may_overlap = !has_padding && !policy.may_alias;
  return row >= std::max(kStepGrain, kShortestRowBytes / program.widest_bytes()) &&
         (row % kStepGrain == 0 || may_overlap);
}

std::optional<Staging> Stage(const Space& space, const Box& box, const Program& program,
                             const TilePolicy& policy, int pivot) {
  std::optional<TileBuffer> arranged = ArrangeBuffer(space, box, pivot);
  if (!arranged) return std::nullopt;
  Staging staging = {*std::move(arranged)};
  const TileBuffer& buffer = staging.buffer;
  staging.row_length = buffer.elements;
  staging.operands.resize(space.operands());
  for (int i = 0; i < space.operands(); ++i) {
    const std::vector<Nest>& nests =
        staging.nests.emplace_back(i == 0 ? std::vector{Reversed(buffer.to_destination)}
                                          : GatherNests(space, box, i, &buffer));
    TilePlan::Operand& operand = staging.operands[i];
    const int64_t row = std::gcd(staging.row_length, nests.size() == 1 ? RunLength(nests[0]) : 1);
    if (const Swizzle* swizzle = space.swizzles[i]) {
      for (const Nest& nest : nests)
        operand.transfer.Add(SwizzledMove(i == 0 ? Reversed(nest) : nest, *swizzle, i == 0));
    } else if (space.bits[i] >= 8 && SkipsBuffer(i, row, buffer.has_padding, program, policy)) {
      operand.buffered = false;
      staging.row_length = row;
    } else if (i > 0) {
      operand.transfer = GatherTransfer(nests, space.bits[i]);
    } else if (!policy.fold) {
      operand.transfer.Add(Reversed(nests[0]), BufferBytes(space.bits[0]),
                           OutputMode(space, policy));
    }
    staging.cycles += operand.transfer.Cycles();
  }
  constexpr int64_t kCyclesPerRow = 12;
  staging.cycles += static_cast<double>(buffer.elements) / staging.row_length * kCyclesPerRow;
  return staging;
}

// Buffers have room to spare, so a last call may go past their end. A row in place ends with a call
// that overlaps the one before.
void PlanCalls(const Space& space, const Staging& staging, int64_t chunk, TilePlan& tile) {
  std::vector<std::vector<int64_t>> rows(space.operands());
  int64_t length = RoundUp(tile.row_length, kStepGrain);
  for (int i = 0; i < space.operands(); ++i) {
    if (tile.operands[i].buffered) continue;
    length = tile.row_length;
    rows[i] = RowOffsets(staging.nests[i][0], length, BufferBytes(space.bits[i]));
  }
  const int64_t whole = length / kStepGrain * kStepGrain;

  for (int64_t row = 0; row * length < tile.elements; ++row) {
    const auto add_call = [&](int64_t at, int64_t count) {
      tile.calls.push_back(count);
      for (int i = 0; i < space.operands(); ++i) {
        const int64_t bytes =
            i == 0 && tile.fold ? tile.fold->value_bytes() : BufferBytes(space.bits[i]);
        tile.calls.push_back((tile.operands[i].buffered ? row * length * bytes : rows[i][row]) +
                             at * bytes);
      }
    };
    for (int64_t at = 0; at < whole; at += chunk) add_call(at, std::min(chunk, whole - at));
    if (whole < length) add_call(length - kStepGrain, kStepGrain);
  }
}

}  // namespace

TilePlan PlanTile(const Space& space, const Box& box, const Program& program,
                  const TilePolicy& policy) {
  TilePlan tile;
  tile.operands.resize(space.operands());
  if (program.steps.empty() && PlanStraight(space, box, policy, tile)) return tile;

  Staging staging = *Stage(space, box, program, policy, 0);

  const bool free = policy.any_order && !program.steps.empty() && !staging.buffer.has_padding;
  // Each try takes time for every operand, so only the first few orders are tried.
  constexpr int kMostOrders = 8;
  for (int pivot = 1; free && pivot < std::min(space.operands(), kMostOrders); ++pivot) {
    std::optional<Staging> other = Stage(space, box, program, policy, pivot);
    if (other && other->cycles < staging.cycles) staging = *std::move(other);
  }
  const TileBuffer& buffer = staging.buffer;
  tile.elements = buffer.elements;
  tile.row_length = staging.row_length;
  tile.has_padding = buffer.has_padding;
  if (!program.steps.empty()) tile.work = tile.elements * program.widest_bytes();
  tile.operands = std::move(staging.operands);
  const bool only_computes =
      tile.row_length == tile.elements && program.steps.size() == 1 &&
      RunLength(staging.nests[0][0]) == tile.elements &&
      std::none_of(tile.operands.begin() + 1, tile.operands.end(),
                   [](const TilePlan::Operand& input) { return input.buffered; });
  if (policy.fold) tile.fold.emplace(*policy.fold, buffer.to_destination);
  for (int i = 0; i < space.operands(); ++i) {
    tile.work += tile.operands[i].transfer.work();
    if (space.swizzles[i] != nullptr) continue;
    if (i > 0 && only_computes && ReadsFewLongRuns(staging.nests[i][0], space.bits[i])) continue;
    PlanPrefetch(staging.nests[i], space.bits[i], i, policy, tile);
  }
  if (program.steps.empty()) return tile;
  int64_t chunk = program.temporaries + program.constant_count() > 0 ? program.chunk : kMaxElements;
  if (policy.prefetch && !only_computes)
    chunk = std::min(chunk, Prefetcher::kBatchBytes / program.widest_bytes());
  PlanCalls(space, staging, chunk, tile);
  if (tile.has_padding && !program.KeepsZero(BufferBytes(space.bits[0])))
    tile.mask = ValueMask(space, box, buffer);
  return tile;
}

std::string TilePlan::ToString() const {
  if (straight) return operands[0].transfer.ToString();
  const auto route = [&](const Operand& operand) {
    return operand.buffered ? operand.transfer.ToString() : Cat("rows of ", row_length);
  };
  std::string text;
  for (size_t i = 1; i < operands.size(); ++i) text += Cat("in: ", route(operands[i]), "; ");
  return Cat(text, "out: ", fold ? "fold" : route(operands[0]));
}

}  // namespace tfmt
