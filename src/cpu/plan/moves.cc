#include "cpu/plan/moves.h"

#include <algorithm>
#include <cassert>
#include <numeric>
#include <optional>

#include "base/arithmetic.h"
#include "base/text.h"
#include "cpu/plan/shuffle.h"
#include "cpu/plan/zip.h"

namespace tfmt {
namespace {

// Rough costs, with all data in the first-level cache.
constexpr int64_t kBytesPerStore = 32;  // One store takes a cycle.
constexpr double kNibblesPerCycle = 16;
constexpr double kCyclesPerShortRun = 0.5;
constexpr double kCyclesPerLongRun = 8;  // Of a kernel that has a loop and its remainder.

// A nest in bytes, whose contiguous run has become its element.
struct ByteNest {
  int64_t Count() const { return Nest{start, loops}.Count(); }

  Offsets start;
  Loops loops;
  int64_t bytes;
};

ByteNest InBytes(const Nest& nest, int64_t bytes) {
  const int64_t run = RunLength(nest);
  ByteNest result = {{nest.start.from * bytes, nest.start.to * bytes}, {}, run * bytes};
  for (size_t i = run > 1 ? 1 : 0; i < nest.loops.size(); ++i) {
    const Loop& loop = nest.loops[i];
    result.loops.push_back({loop.size, loop.from * bytes, loop.to * bytes, loop.padding});
  }
  return result;
}

// Removes and returns the first `size` steps of the first loop; `size` divides it.
Loop TakeSteps(Loops& loops, int64_t size) {
  assert(loops[0].size % size == 0);
  const Loop taken = {size, loops[0].from, loops[0].to};
  loops[0] = {loops[0].size / size, taken.from * size, taken.to * size};
  if (loops[0].size == 1) loops.erase(loops.begin());
  return taken;
}

// A move whose starts are not yet listed, since most candidates are dropped.
struct Candidate {
  Move Finish() && {
    move.starts = Unroll(start, rest);
    return std::move(move);
  }

  Move move = {};
  Offsets start = {};
  Loops rest = {};
};

// `cycles` is the cost of one step of the inner loop.
Candidate Runs(MoveKernel kernel, const char* name, ByteNest nest, double cycles,
               const Loop& group = {}) {
  Loops& loops = nest.loops;
  loops.resize(std::max<size_t>(loops.size(), 2));
  // A short innermost loop costs more in branches than its order gains.
  constexpr int64_t kShortLoop = 8;
  constexpr double kCyclesPerLoop = 3;
  if (loops[0].size < kShortLoop && nest.bytes * group.size < kLineBytes) {
    auto* longest = std::max_element(loops.begin(), loops.end(),
                                     [](const Loop& a, const Loop& b) { return a.size < b.size; });
    std::rotate(loops.begin(), longest, longest + 1);
  }
  return {.move = {.kernel = kernel,
                   .name = name,
                   .work = RunWork{nest.bytes, group, loops[0], loops[1]},
                   .cycles = nest.Count() * (cycles + kCyclesPerLoop / loops[0].size)},
          .start = nest.start,
          .rest = {loops.begin() + 2, loops.end()}};
}

// Short runs are copied a few to an iteration.
Candidate CopiedRuns(ByteNest nest) {
  const bool exact = nest.bytes <= kLineBytes && IsPowerOfTwo(nest.bytes);
  Loop group;
  if (exact && nest.bytes >= 4 && !nest.loops.empty()) {
    group = TakeSteps(nest.loops, std::gcd(nest.loops[0].size, 4));
  }
  const int64_t stores = std::max<int64_t>(CeilDiv(nest.bytes, kBytesPerStore), exact ? 1 : 2);
  const MoveKernel kernel = CopyRunsKernel(nest.bytes, group.size);
  return Runs(kernel, "runs", std::move(nest), group.size * stores + kCyclesPerShortRun, group);
}

std::optional<Candidate> Splat(ByteNest nest, int64_t bytes) {
  if (nest.bytes != bytes) return std::nullopt;
  const std::optional<Loop> along = TakeLoop(nest.loops, &Loop::to, bytes);
  if (!along || along->from != 0 || along->size * bytes < kBlockBytes) return std::nullopt;
  const int64_t length = nest.bytes *= along->size;
  return Runs(SplatRunsKernel(bytes), "splat", std::move(nest),
              1.0 + CeilDiv(length, kBytesPerStore));
}

// The innermost loops make a pattern of whole blocks of the destination, whatever they are.
std::optional<Candidate> Shuffle(ByteNest nest) {
  constexpr int64_t kLongestPattern = 256;
  absl::InlinedVector<int64_t, kLongestPattern> sources(nest.bytes);
  std::iota(sources.begin(), sources.end(), 0);
  Loop along;
  int64_t steps = 0;  // Of `along` in the pattern.
  while (sources.size() % kBlockBytes != 0) {
    const int64_t filled = std::ssize(sources);
    if (nest.loops.empty() || nest.loops[0].to != filled) return std::nullopt;
    along = nest.loops[0];
    nest.loops.erase(nest.loops.begin());
    steps = std::min(along.size, kBlockBytes / std::gcd(kBlockBytes, filled));
    if (filled * steps > kLongestPattern) return std::nullopt;
    for (int64_t i = filled; i < filled * steps; ++i)
      sources.push_back(sources[i - filled] + along.from);
  }
  std::optional<Move> move = ShufflingMove(sources);
  if (!move) return std::nullopt;
  auto& work = std::get<ShuffleWork>(move->work);
  const int64_t patterns = CeilDiv(along.size, steps) * nest.Count();
  Loops& loops = nest.loops;
  if (along.size % steps != 0)
    work.last = {along.from * (along.size - steps), along.to * (along.size - steps)};
  if (along.size > steps)
    loops.insert(loops.begin(), {along.size / steps, along.from * steps, along.to * steps});
  loops.resize(std::max<size_t>(loops.size(), 2));
  work.inner = loops[0];
  work.outer = loops[1];
  constexpr double kStepsToStartALoop = 4;
  move->cycles *= static_cast<double>(patterns) * (1 + kStepsToStartALoop / work.inner.size);
  return Candidate{*std::move(move), nest.start, {loops.begin() + 2, loops.end()}};
}

std::optional<Move> Zip(const ByteNest& nest, bool stream, double most_cycles) {
  if (nest.bytes > kBlockBytes || !IsPowerOfTwo(nest.bytes)) return std::nullopt;
  return ZippingMove({nest.start, nest.loops}, nest.bytes, stream, most_cycles);
}

double CyclesOfNibbles(const Nest& nest) {
  return kCyclesPerLongRun + RunLength(nest) / kNibblesPerCycle;
}

// Each gives the sizes of its work as text, and how often that is repeated from one start.
using WorkSizes = std::pair<std::string, int64_t>;
WorkSizes SizesOf(const RunWork& work) {
  return {Cat(work.length, " x ", work.group.size * work.inner.size), work.outer.size};
}
WorkSizes SizesOf(const ZipWork& work) {
  return {Cat(work.rows, " by ", work.columns), 0};  // Its starts do not count matrices.
}
WorkSizes SizesOf(const ShuffleWork& work) {
  return {Cat(work.blocks * kBlockBytes, " x ", work.inner.size), work.outer.size};
}
WorkSizes SizesOf(const PortWork& work) { return {Cat(work.length), work.rows.size}; }

WorkSizes SizesOf(const SwizzleWork& work) { return {Cat("1 x ", work.loop.size), 1}; }

}  // namespace

Move CopyingMove(const Nest& nest, int64_t bytes) {
  const ByteNest flat = InBytes(nest, bytes);
  Candidate best = CopiedRuns(flat);
  if (flat.bytes > kBlockBytes) return std::move(best).Finish();
  const auto consider = [&](std::optional<Candidate> other) {
    if (other && other->move.cycles < best.move.cycles) best = *std::move(other);
  };
  consider(Splat(flat, bytes));
  // A zip takes whole lines at a time, which runs of a block or less do not.
  constexpr double kWorthOfWholeLines = 1.75;
  const double to_beat = best.move.cycles * (flat.bytes == kBlockBytes ? kWorthOfWholeLines : 1);
  std::optional<Move> zip = Zip(flat, false, to_beat);
  // A shuffle stores only a block at a time, so it only fills in for the others.
  constexpr double kSlowCyclesPerBlock = 3;
  const double cycles = zip ? zip->cycles : best.move.cycles;
  if (flat.bytes < kBlockBytes &&
      cycles > kSlowCyclesPerBlock * nest.Count() * bytes / kBlockBytes) {
    consider(Shuffle(flat));
    if (best.move.cycles < cycles) zip.reset();
  }
  return zip ? *std::move(zip) : std::move(best).Finish();
}

Move StreamingMove(const Nest& nest, int64_t bytes) {
  assert(RunLength(nest) * bytes >= kLineBytes);
  const double cycles = kCyclesPerLongRun + CeilDiv(RunLength(nest) * bytes, kBytesPerStore);
  return Runs(StreamRunsKernel(), "stream", InBytes(nest, bytes), cycles).Finish();
}

std::optional<Move> StreamingTranspose(const Nest& nest, int64_t bytes) {
  // It also saves the move out of a buffer.
  constexpr double kWorthOfStreaming = 3;
  const ByteNest flat = InBytes(nest, bytes);
  std::optional<Move> move = Zip(flat, true, kWorthOfStreaming * CopiedRuns(flat).move.cycles);
  if (move) move->name = "streaming transpose";
  return move;
}

Move BordersMove(const Nest& nest, int64_t bytes) {
  return Runs(StreamBordersKernel(), "borders", InBytes(nest, bytes), 0).Finish();
}

Move CrossingMove(const Nest& nest, const Loop& pair) {
  assert(RunLength(nest) >= kBlockBytes);
  return Runs(CrossRunsKernel(), "cross", InBytes(nest, 1), CyclesOfNibbles(nest), pair).Finish();
}

Move PackingMove(const Nest& nest) {
  return Runs(PackRunsKernel(), "pack", InBytes(nest, 1), CyclesOfNibbles(nest)).Finish();
}

Move UnpackingMove(const Nest& nest) {
  return Runs(UnpackRunsKernel(), "unpack", InBytes(nest, 1), CyclesOfNibbles(nest)).Finish();
}

std::string Describe(const Move& move) {
  const auto [sizes, repeats] =
      std::visit([](const auto& work) { return SizesOf(work); }, move.work);
  const int64_t times = repeats * std::ssize(move.starts);
  return Cat(move.name, " ", sizes, times > 1 ? Cat(" x ", times) : "");
}

}  // namespace tfmt
