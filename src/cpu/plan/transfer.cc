#include "cpu/plan/transfer.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/text.h"
#include "cpu/kernels/sweep.h"
#include "cpu/plan/moves.h"
#include "cpu/plan/swizzled_move.h"

namespace tfmt {
namespace {

// A nest of nibbles as one of bytes. If the two sides pair different nibbles, two bytes of the
// source, one step of `pair` apart, make two of the destination.
struct BytePairs {
  Nest nest;
  std::optional<Loop> pair;
};

std::optional<BytePairs> InWholeBytes(Nest nest) {
  Loop pair = {2};
  bool crossed = false;
  for (const auto side : {&Loop::to, &Loop::from}) {
    const std::optional<Loop> loop = TakeLoop(nest.loops, side, 1);
    if (!loop || loop->size % 2 != 0) return std::nullopt;
    if (loop->size > 2) nest.loops.push_back({loop->size / 2, 2 * loop->from, 2 * loop->to});
    if (loop->from == loop->to) break;
    crossed = true;
    (side == &Loop::to ? pair.from : pair.to) = side == &Loop::to ? loop->from : loop->to;
  }
  int64_t odd = 0;
  const auto halve = [&](auto& offsets) {
    odd |= (offsets.from | offsets.to) & 1;
    offsets.from /= 2;
    offsets.to /= 2;
  };
  halve(nest.start);
  halve(pair);
  std::for_each(nest.loops.begin(), nest.loops.end(), halve);
  if (odd != 0) return std::nullopt;
  Simplify(nest);
  return BytePairs{nest, crossed ? std::optional(pair) : std::nullopt};
}

int64_t SourceRun(const Nest& nest) { return RunLength(SplitAtBuffer(InSourceOrder(nest)).first); }
int64_t DestinationRun(const Nest& nest) { return RunLength(SplitAtBuffer(nest).second); }

// Whether each run of `nest` is whole periods, on a side whose first offset has `alignment`.
bool HasWholePeriods(const Nest& nest, int64_t alignment, int64_t period) {
  int64_t offsets = alignment | RunLength(nest) | nest.start.from | nest.start.to;
  for (size_t i = 1; i < nest.loops.size(); ++i) offsets |= nest.loops[i].from | nest.loops[i].to;
  return period > 0 && offsets % period == 0;
}

}  // namespace

bool CanTransfer(const Nest& nest, const Terminal& from, const Terminal& to) {
  if (from.row_length > 0 || to.row_length > 0)
    return from.swizzle == nullptr && to.swizzle == nullptr;
  if (from.bits >= 8) return from.swizzle == nullptr || to.swizzle == nullptr;
  if (from.swizzle != nullptr || to.swizzle != nullptr || from.alignment < 2 || to.alignment < 2)
    return false;
  const std::optional<BytePairs> bytes = InWholeBytes(nest);
  return bytes && (!bytes->pair ||
                   std::max(SourceRun(bytes->nest), DestinationRun(bytes->nest)) >= kBlockBytes);
}

void Transfer::Add(const Nest& nest, const Terminal& from, const Terminal& to) {
  shortcut_.reset();
  if (to.row_length > 0) return AddEncoding(nest, from, to);
  if (from.row_length > 0) return AddDecoding(nest, from, to);
  if (from.swizzle != nullptr || to.swizzle != nullptr) return AddSwizzled(nest, from, to);
  if (from.bits < 8) return to.bits < 8 ? AddNibbles(nest, from, to) : AddUnpacking(nest, from, to);
  return to.bits < 8 ? AddPacking(nest, from, to) : AddBytes(nest, from, to);
}

void Transfer::Append(Move move, int64_t bytes, const Terminal& from, const Terminal& to) {
  move.from_scratch = from.scratch;
  move.to_scratch = to.scratch;
  work_ += bytes;
  moves_.push_back(std::move(move));
}

Terminal Transfer::NewScratch(int64_t elements, int64_t bytes) {
  const int64_t at = scratch_bytes_;
  scratch_bytes_ += RoundUp(elements * bytes + kBlockBytes, kLineBytes);
  return {.bits = 8 * bytes, .scratch = at};
}

// The pattern is applied in the swizzled side's own order, and a second move does the rest.
void Transfer::AddSwizzled(const Nest& nest, const Terminal& from, const Terminal& to) {
  const bool store = to.swizzle != nullptr;
  const Terminal& own = store ? to : from;
  const int64_t bytes = BufferBytes(own.bits);
  const int64_t total = nest.Count() * bytes;
  const int64_t period = std::ssize(own.pattern);
  const auto [in, out] = SplitAtBuffer(store ? nest : InSourceOrder(nest));
  if (!HasWholePeriods(store ? out : in, own.alignment, period)) {
    return Append(SwizzledMove(nest, *own.swizzle, own.bits, store), total, from, to);
  }
  if (!to.stream && HasWholePeriods(nest, own.alignment, period)) {
    return Append(PatternMove(nest, own.pattern, bytes, store), total, from, to);
  }
  const Terminal scratch = NewScratch(nest.Count(), bytes);
  if (!store) {
    Append(PatternMove(in, own.pattern, bytes, store), total, from, scratch);
    return AddBytes(out, scratch, to);
  }
  AddBytes(in, from, scratch);
  if (!to.stream) return Append(PatternMove(out, own.pattern, bytes, store), total, scratch, to);
  const Terminal shuffled = NewScratch(nest.Count(), bytes);
  Append(PatternMove({{}, {{nest.Count(), 1, 1}}}, own.pattern, bytes, store), total, scratch,
         shuffled);
  AddBytes(out, shuffled, to);
}

// Nibbles are exchanged along the runs of one side, and then they move as bytes.
void Transfer::AddNibbles(const Nest& nest, Terminal from, Terminal to) {
  const auto [bytes, pair] = *InWholeBytes(nest);
  from.bits = to.bits = 8;
  if (!pair) return AddBytes(bytes, from, to);
  const int64_t half = bytes.Count();
  const Terminal scratch = NewScratch(2 * half, 1);
  const int64_t run = SourceRun(bytes);
  if (run >= kBlockBytes && (to.stream || run >= DestinationRun(bytes))) {
    auto [in, out] = SplitAtBuffer(InSourceOrder(bytes));
    Append(CrossingMove(in, {2, pair->from, half}), 2 * half, from, scratch);
    out.loops.push_back({2, half, pair->to});
    Simplify(out);
    return AddBytes(out, scratch, to);
  }
  auto [in, out] = SplitAtBuffer(bytes);
  in.loops.push_back({2, pair->from, half});
  Simplify(in);
  AddBytes(in, from, scratch);
  if (!to.stream) return Append(CrossingMove(out, {2, half, pair->to}), 2 * half, scratch, to);
  const Terminal crossed = NewScratch(2 * half, 1);
  Append(CrossingMove({{}, {{half, 1, 1}}}, {2, half, half}), 2 * half, scratch, crossed);
  out.loops.push_back({2, half, pair->to});
  Simplify(out);
  AddBytes(out, crossed, to);
}

// Nibbles unpack and pack quickly only in their own order.

void Transfer::AddUnpacking(const Nest& nest, const Terminal& from, const Terminal& to) {
  const auto [in, out] = SplitAtBuffer(InSourceOrder(nest));
  if (RunLength(nest) >= std::min(RunLength(in), kLineBytes))
    return Append(UnpackingMove(nest), nest.Count(), from, to);
  const Terminal scratch = NewScratch(nest.Count(), 1);
  Append(UnpackingMove(in), nest.Count(), from, scratch);
  AddBytes(out, scratch, to);
}

void Transfer::AddPacking(const Nest& nest, const Terminal& from, const Terminal& to) {
  const auto [in, out] = SplitAtBuffer(nest);
  if (RunLength(nest) >= RunLength(out)) return Append(PackingMove(nest), nest.Count(), from, to);
  const Terminal scratch = NewScratch(nest.Count(), 1);
  AddBytes(in, from, scratch);
  Append(PackingMove(out), nest.Count(), scratch, to);
}

void Transfer::AddBytes(const Nest& nest, const Terminal& from, const Terminal& to) {
  const int64_t bytes = to.bits / 8;
  const int64_t total = nest.Count() * bytes;
  if (to.stream) {
    const auto [in, out] = SplitAtBuffer(nest);
    if (RunLength(out) * bytes >= kLineBytes) {
      if (RunLength(nest) >= RunLength(out))
        return Append(StreamingMove(nest, bytes), total, from, to);
      if (moves_.empty()) shortcut_ = DirectStream::Plan(nest, bytes);
      const Terminal scratch = NewScratch(nest.Count(), bytes);
      AddCopy(in, from, scratch);
      return Append(StreamingMove(out, bytes), total, scratch, to);
    }
  }
  AddCopy(nest, from, to);
}

// Where the short innermost loops of the two sides do not suit each other, two moves may be cheaper
// than one. Between them the elements lie as on one side, but for its innermost loop.
void Transfer::AddCopy(const Nest& nest, const Terminal& from, const Terminal& to) {
  constexpr double kSlowCyclesPerLine = 11;
  constexpr double kFewestLines = 16;  // That are worth the planning.
  constexpr double kScratchCyclesPerLine = 2;
  const int64_t bytes = to.bits / 8;
  const int64_t total = nest.Count() * bytes;
  const double lines = static_cast<double>(total) / kLineBytes;
  Move whole = CopyingMove(nest, bytes);
  const bool broadcasts = std::any_of(nest.loops.begin(), nest.loops.end(),
                                      [](const Loop& loop) { return loop.from == 0; });
  if (whole.cycles < kSlowCyclesPerLine * lines || nest.loops.size() < 3 || broadcasts ||
      lines < kFewestLines)
    return Append(std::move(whole), total, from, to);
  std::optional<std::pair<Move, Move>> best;
  double least = whole.cycles - kScratchCyclesPerLine * lines;
  for (Nest between : {nest, InSourceOrder(nest)}) {
    std::rotate(between.loops.begin(), between.loops.begin() + 1, between.loops.end());
    const auto [in, out] = SplitAtBuffer(between);
    std::pair moves = {CopyingMove(in, bytes), CopyingMove(out, bytes)};
    if (moves.first.cycles + moves.second.cycles >= least) continue;
    least = moves.first.cycles + moves.second.cycles;
    best = std::move(moves);
  }
  if (!best) return Append(std::move(whole), total, from, to);
  const Terminal scratch = NewScratch(nest.Count(), bytes);
  Append(std::move(best->first), total, from, scratch);
  Append(std::move(best->second), total, scratch, to);
}

double Transfer::Cycles() const {
  if (shortcut_) return shortcut_->move().cycles;
  double cycles = 0;
  for (const Move& move : moves_) cycles += move.cycles;
  return cycles;
}

std::string Transfer::ToString() const {
  if (shortcut_) return Describe(shortcut_->move());
  std::string text;
  for (const Move& move : moves_) {
    text += Cat(text.empty() ? "" : move.from_scratch ? " then " : ", ", Describe(move));
  }
  return text.empty() ? "nothing" : text;
}

}  // namespace tfmt
