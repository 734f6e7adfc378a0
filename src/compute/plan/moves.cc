#include "compute/plan/moves.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <numeric>
#include <optional>

#include "compute/plan/shuffle.h"
#include "core/arithmetic.h"
#include "core/text.h"

namespace tfmt {
namespace {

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

bool IsPowerOfTwo(int64_t number) { return std::has_single_bit(static_cast<uint64_t>(number)); }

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
  if (loops[0].size < kShortLoop && nest.bytes * group.size < kLineBytes) {
    auto* longest = std::max_element(loops.begin(), loops.end(),
                                     [](const Loop& a, const Loop& b) { return a.size < b.size; });
    std::rotate(loops.begin(), longest, longest + 1);
  }
  return {.move = {.kernel = kernel,
                   .name = name,
                   .work = RunWork{nest.bytes, group, loops[0], loops[1]},
                   .cycles = nest.Count() * (cycles + 3.0 / loops[0].size)},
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
  const int64_t stores = std::max<int64_t>(CeilDiv(nest.bytes, 32), exact ? 1 : 2);
  const MoveKernel kernel = CopyRunsKernel(nest.bytes, group.size);
  return Runs(kernel, "runs", std::move(nest), group.size * stores + 0.5, group);
}

std::optional<Candidate> Splat(ByteNest nest, int64_t bytes) {
  if (nest.bytes != bytes) return std::nullopt;
  const std::optional<Loop> along = TakeLoop(nest.loops, &Loop::to, bytes);
  if (!along || along->from != 0 || along->size * bytes < kBlockBytes) return std::nullopt;
  const int64_t length = nest.bytes *= along->size;
  return Runs(SplatRunsKernel(bytes), "splat", std::move(nest), 1 + length / 32.0);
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
  move->cycles *= static_cast<double>(patterns) * (1 + 4.0 / work.inner.size);
  return Candidate{*std::move(move), nest.start, {loops.begin() + 2, loops.end()}};
}

// A nest seen as matrices: `across` is contiguous in the source and `down` in the destination.
struct Matrices {
  int64_t bytes;
  Offsets start;
  Loops rest;
  Loops across = {};
  Loops down = {};
  int64_t columns = 1;
  int64_t rows = 1;
};

Matrices AsMatrices(const ByteNest& nest) {
  Matrices m = {nest.bytes, nest.start, nest.loops};
  const auto extend = [&](Loops& chain, int64_t& count, int64_t Loop::*side) {
    const std::optional<Loop> loop = TakeLoop(m.rest, side, count * m.bytes);
    if (!loop) return false;
    chain.push_back(*loop);
    count *= loop->size;
    return true;
  };
  const auto widen = [&] { return extend(m.across, m.columns, &Loop::from); };
  const auto deepen = [&] { return extend(m.down, m.rows, &Loop::to); };
  // A loop that would serve both goes to the shorter side.
  while (m.columns < m.rows ? widen() || deepen() : deepen() || widen()) {
  }
  return m;
}

std::vector<int64_t> SideOf(absl::Span<const Loop> loops, int64_t Offsets::*side) {
  const std::vector<Offsets> all = Unroll({}, loops);
  std::vector<int64_t> offsets(all.size());
  for (size_t i = 0; i < all.size(); ++i) offsets[i] = all[i].*side;
  return offsets;
}

std::vector<uint8_t> InterleaveShuffles(bool apart, int64_t bytes, int64_t ways) {
  std::vector<uint8_t> shuffles(ways * ways * kBlockBytes, kZeroByte);
  for (int64_t mixed = 0; mixed < ways * kBlockBytes; ++mixed) {
    const int64_t element = mixed / bytes;
    const int64_t plain = element % ways * kBlockBytes + element / ways * bytes + mixed % bytes;
    const auto [in, out] = apart ? std::pair(mixed, plain) : std::pair(plain, mixed);
    shuffles[(out / kBlockBytes * ways + in / kBlockBytes) * kBlockBytes + out % kBlockBytes] =
        in % kBlockBytes;
  }
  return shuffles;
}

// For a side that fits in a block, if one long loop continues it in memory.
std::optional<Candidate> Interleave(const Matrices& m, bool apart) {
  const Loops& wide = apart ? m.down : m.across;
  if (wide.empty() || wide[0].size * m.bytes < kBlockBytes) return std::nullopt;
  const int64_t stride = apart ? wide[0].from : wide[0].to;
  const int64_t ways = stride / m.bytes;
  const int64_t used = apart ? m.columns : m.rows;
  // Unused ways are only loaded, but would be stored as zeros.
  const int64_t spare = apart ? ways : m.down.size() == 1 ? m.down[0].padding : 0;
  if (stride % m.bytes != 0 || stride > kBlockBytes || ways < 2 || ways > 8 || ways < used ||
      ways > used + spare) {
    return std::nullopt;
  }
  const MoveKernel kernel =
      (apart ? DeinterleaveKernel : InterleaveKernel)(m.bytes, ways, wide[0].size);
  if (kernel == nullptr) return std::nullopt;
  InterleaveWork work = {
      .element_bytes = m.bytes,
      .ways = ways,
      .length = wide[0].size,
      .stream_offsets = apart ? SideOf(m.across, &Offsets::to) : SideOf(m.down, &Offsets::from)};
  if (!IsPowerOfTwo(ways)) work.shuffles = InterleaveShuffles(apart, m.bytes, ways);
  Loops rest = m.rest;
  rest.insert(rest.end(), wide.begin() + 1, wide.end());
  std::sort(rest.begin(), rest.end(),
            [](const Loop& a, const Loop& b) { return std::abs(a.to) < std::abs(b.to); });
  const double per_step = ways * (IsPowerOfTwo(ways) ? 1.2 : 0.5 * ways + 0.5);
  const double cycles =
      Nest{{}, rest}.Count() * (CeilDiv(work.length * m.bytes, 32) * per_step + 1.5);
  if (!rest.empty()) work.outer = TakeSteps(rest, rest[0].size);
  return Candidate{{.kernel = kernel,
                    .name = apart ? "deinterleave" : "interleave",
                    .work = std::move(work),
                    .cycles = cycles},
                   m.start,
                   rest};
}

// Leaves only the first loop of `chain` if kernels fill their steps well with it, since a stride is
// cheaper than a table.
void ShortenChain(Loops& chain, int64_t& count, int64_t step, Loops& rest) {
  if (chain[0].size % step != 0 && chain[0].size < 8 * step) return;
  rest.insert(rest.begin(), chain.begin() + 1, chain.end());
  chain.resize(1);
  count = chain[0].size;
}

std::optional<Candidate> Transpose(Matrices m, bool stream) {
  if (m.rows < 2 || m.columns < 2) return std::nullopt;
  const int64_t side = kBlockBytes / m.bytes;
  ShortenChain(m.down, m.rows, 2 * side, m.rest);
  ShortenChain(m.across, m.columns, 4 * side, m.rest);
  MatrixShape shape = {m.rows,         m.columns,     m.down.size() == 1, m.across.size() == 1,
                       m.down[0].from, m.across[0].to};
  MoveKernel kernel = LineTransposeKernel(m.bytes, shape, stream);
  if (kernel == nullptr && !stream) kernel = TransposeKernel(m.bytes, shape);
  if (kernel == nullptr) return std::nullopt;
  TransposeWork work = {.rows = m.rows,
                        .columns = m.columns,
                        .row_stride = shape.row_stride,
                        .column_stride = shape.column_stride};
  if (!shape.even_rows) work.row_offsets = SideOf(m.down, &Offsets::from);
  if (!shape.even_columns) work.column_offsets = SideOf(m.across, &Offsets::to);
  work.column_bytes = (m.rows + (m.down.size() == 1 ? m.down[0].padding : 0)) * m.bytes;
  work.reach = kBlockBytes;
  for (const Loop& loop : m.down) work.reach += std::max<int64_t>((loop.size - 1) * loop.from, 0);

  const bool tall = m.rows >= 2 * side;
  const int64_t bands = CeilDiv(m.rows, tall ? 2 * side : side);
  const int64_t steps = CeilDiv(m.columns, tall || m.columns < 2 * side ? side : 2 * side);
  const double shuffles = side * (0.6 + 0.45 * std::countr_zero(static_cast<uint64_t>(side)));
  const double stores = tall ? 0 : m.columns * (work.column_bytes < kBlockBytes ? 3 : 0.4);
  const double cycles = Nest{{}, m.rest}.Count() * (8 + bands * (2 + steps * shuffles + stores));
  return Candidate{{.kernel = kernel,
                    .name = stream ? "streaming transpose" : "transpose",
                    .work = std::move(work),
                    .cycles = cycles},
                   m.start,
                   m.rest};
}

// Each gives the sizes of its work as text, and how often that is repeated from one start.
using WorkSizes = std::pair<std::string, int64_t>;
WorkSizes SizesOf(const RunWork& work) {
  return {Cat(work.length, " x ", work.group.size * work.inner.size), work.outer.size};
}
WorkSizes SizesOf(const TransposeWork& work) { return {Cat(work.rows, " by ", work.columns), 1}; }
WorkSizes SizesOf(const InterleaveWork& work) {
  return {Cat(work.stream_offsets.size(), " by ", work.length), work.outer.size};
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
  const auto consider = [&](std::optional<Candidate> other) {
    if (other && other->move.cycles < best.move.cycles) best = *std::move(other);
  };
  if (flat.bytes < kBlockBytes && IsPowerOfTwo(flat.bytes)) {
    Matrices m = AsMatrices(flat);
    consider(Splat(flat, bytes));
    consider(Interleave(m, false));
    consider(Interleave(m, true));
    consider(Transpose(std::move(m), false));
  }
  // It stores half as much at a time as the others can, so it only fills in for them.
  if (flat.bytes < kBlockBytes && best.move.cycles > 2.0 * nest.Count() * bytes / kBlockBytes)
    consider(Shuffle(flat));
  return std::move(best).Finish();
}

Move StreamingMove(const Nest& nest, int64_t bytes) {
  assert(RunLength(nest) * bytes >= kLineBytes);
  const double cycles = 8 + RunLength(nest) * bytes / 32.0;
  return Runs(StreamRunsKernel(), "stream", InBytes(nest, bytes), cycles).Finish();
}

std::optional<Move> StreamingTranspose(const Nest& nest, int64_t bytes) {
  const ByteNest flat = InBytes(nest, bytes);
  if (flat.bytes >= kBlockBytes || !IsPowerOfTwo(flat.bytes)) return std::nullopt;
  std::optional<Candidate> transpose = Transpose(AsMatrices(flat), true);
  if (!transpose) return std::nullopt;
  const auto& work = std::get<TransposeWork>(transpose->move.work);
  int64_t offsets = flat.start.to | work.column_stride | work.rows * flat.bytes;
  for (const Loop& loop : transpose->rest) offsets |= loop.to;
  if (offsets % kLineBytes != 0) return std::nullopt;
  return std::move(*transpose).Finish();
}

Move CrossingMove(const Nest& nest, const Loop& pair) {
  assert(RunLength(nest) >= kBlockBytes);
  return Runs(CrossRunsKernel(), "cross", InBytes(nest, 1), 3 + RunLength(nest) / 16.0, pair)
      .Finish();
}

Move PackingMove(const Nest& nest) {
  return Runs(PackRunsKernel(), "pack", InBytes(nest, 1), 8 + RunLength(nest) / 16.0).Finish();
}

Move UnpackingMove(const Nest& nest) {
  return Runs(UnpackRunsKernel(), "unpack", InBytes(nest, 1), 8 + RunLength(nest) / 16.0).Finish();
}

std::string Describe(const Move& move) {
  const auto [sizes, repeats] =
      std::visit([](const auto& work) { return SizesOf(work); }, move.work);
  const int64_t times = repeats * std::ssize(move.starts);
  return Cat(move.name, " ", sizes, times > 1 ? Cat(" x ", times) : "");
}

}  // namespace tfmt
